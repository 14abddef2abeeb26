"""The stored form of an analysis: result.json, and the names of the tables and figures that accompany it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordmark.errors import InputError
from ordmark.fits import specify_legacy_defaults
from ordmark.output import Analysis, to_json_values

ANALYSIS_FORMAT_VERSION = 2
RESULT_FILE_NAME = "result.json"


class OutputFiles(NamedTuple):
    """The files that a run writes beside result.json.

    Attributes:
        tables: The tables that are written as CSV files.
        figures: By name of each PNG file, the table that it plots. It is not written if that table has no rows.
    """

    tables: tuple[str, ...]
    figures: Mapping[str, str]


# An overwrite deletes only these names, never one that it reads from a file. A test compares them with `render_files`.
OUTPUT_FILES_BY_KIND = {
    "bootstrap": OutputFiles(("parameters", "samples", "draws"), {"distributions": "draws"}),
    "sir": OutputFiles(
        ("parameters", "rounds", "proposals", "draws"), {"distributions": "draws", "rises": "proposals"}
    ),
    "search": OutputFiles(("log", "effects"), {"forest": "effects"}),
    "reestimate": OutputFiles(("table", "fits"), {"estimates": "fits"}),
    "power": OutputFiles(("table", "fits"), {"power": "table"}),
}


class SavedAnalysis(NamedTuple):
    """The contents of result.json. `load_analysis` builds the result class of its ``kind`` from them.

    Attributes:
        kind: The command that wrote it, which is a key of `OUTPUT_FILES_BY_KIND`.
        about: The description of the analysis.
        data_frames: Its tables, by name.
        notes: Its notes.
        source_fit_digest: The digest of the fit that it started from, or "".
        run_digest: The digest of the run's settings.
        task_counts: The run's number of tasks of each kind.
    """

    kind: str
    about: str
    data_frames: Mapping[str, pd.DataFrame]
    notes: tuple[str, ...]
    source_fit_digest: str
    run_digest: str
    task_counts: Mapping[str, int]

    def list_output_files(self) -> list[str]:
        """Return the names of the tables and figures that were written with this result."""
        output_files = OUTPUT_FILES_BY_KIND[self.kind]
        file_names = [f"{table}.csv" for table in output_files.tables if table in self.data_frames]
        for figure, table in output_files.figures.items():
            if table in self.data_frames and not self.data_frames[table].empty:
                file_names.append(f"{figure}.png")
        return file_names


def encode_analysis(analysis: Analysis, run_digest: str, task_counts: Mapping[str, int]) -> str:
    """Return the text of result.json for ``analysis``, from a run with ``run_digest`` and ``task_counts``.

    Its keys are a stored format, as are the names of the tables and their columns.
    """
    document = {
        "format": ANALYSIS_FORMAT_VERSION,
        "kind": analysis.kind,
        "run": run_digest,
        "extent": task_counts,
        "about": analysis.about,
        "frames": {name: to_json_values(frame).to_dict("list") for name, frame in analysis.data_frames.items()},
        "notes": analysis.notes,
        "origin": analysis.source_fit_digest,
    }
    return json.dumps(document, allow_nan=False)


def read_saved_analysis(directory: str | Path) -> SavedAnalysis:
    """Return the contents of result.json in ``directory``, migrated to the current format."""
    path = Path(directory, RESULT_FILE_NAME)
    try:
        document = json.loads(path.read_bytes())
        format_version = document["format"]
        if format_version > ANALYSIS_FORMAT_VERSION:
            raise InputError(f"{path} has format {format_version}, from a newer ordmark. Upgrade ordmark to open it.")
        if format_version == 1:
            document = _migrate_analysis(document)
        return _decode_analysis(document)
    except InputError:  # a ValueError, which already has its own message
        raise
    except FileNotFoundError:
        raise InputError(f"{directory} holds no finished analysis. Run its command, which resumes it.") from None
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{path} is damaged. Run its command again with --overwrite.") from None


def _decode_analysis(document: Mapping[str, Any]) -> SavedAnalysis:
    """Return the contents of ``document``, a result.json of the current format."""
    if document["kind"] not in OUTPUT_FILES_BY_KIND:
        raise ValueError(f"Unknown kind of analysis: {document['kind']!r}.")
    return SavedAnalysis(
        kind=document["kind"],
        about=document["about"],
        data_frames={name: _decode_frame(columns) for name, columns in document["frames"].items()},
        notes=tuple(document["notes"]),
        source_fit_digest=document["origin"],
        run_digest=document["run"],
        task_counts=dict(document["extent"]),
    )


def _decode_frame(columns: dict[str, list[Any]]) -> pd.DataFrame:
    """Return the table with these ``columns``, and NaN for each JSON null."""
    return pd.DataFrame({name: [np.nan if cell is None else cell for cell in cells] for name, cells in columns.items()})


def _migrate_analysis(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return the current form of the format 1 result.json in ``document``."""
    frames = dict(document["frames"])
    if document["kind"] == "search":
        model = specify_legacy_defaults("\n".join(frames["model"]["line"]))
        frames["model"] = {"line": model.to_toml().split("\n")}
    return {"extent": {}, **document, "frames": frames}
