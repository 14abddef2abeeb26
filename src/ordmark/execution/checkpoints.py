"""The results of a run's finished tasks, one JSON file each."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ordmark.output import write_files


@dataclass(frozen=True)
class CheckpointStore:
    """Task results in ``directory``, whose name includes the run's digest, so that different runs never share one."""

    directory: Path

    def read_result(self, name: str) -> Any:
        """Return the result of task ``name``, with lists for arrays, or None if its file is missing or damaged."""
        try:
            return json.loads((self.directory / f"{name}.json").read_bytes())
        except (OSError, ValueError):
            return None

    def write_result(self, name: str, result: object) -> None:
        """Write the ``result`` of task ``name`` atomically, and flush it to disk."""
        text = json.dumps(result, default=lambda array: array.tolist())
        write_files({self.directory / f"{name}.json": text}, overwrite=True)
