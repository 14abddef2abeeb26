"""Reading a model file, and a data set as that model specifies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ordmark.data.labels import build_cell_rules
from ordmark.data.sources import DATA_EXTENSIONS, DataSource, read_table
from ordmark.data.table import Table
from ordmark.data.text import FilePath, format_path, read_toml_text
from ordmark.errors import InputError, ModelError
from ordmark.spec import Model


def load_model(path: FilePath) -> Model:
    """Read and validate a model file.

    Args:
        path: The model file, which is TOML in UTF-8.

    Returns:
        The model that the file specifies. It is not compared with any data set yet.

    Raises:
        InputError: If the file cannot be read, has the extension of a data file, or is not a valid model.
    """
    with locate_errors_in_file(path):
        if Path(path).suffix.lower() in DATA_EXTENSIONS:
            raise InputError(f"{format_path(Path(path))} looks like data. Give the model file first, then the data.")
        return Model.from_toml(read_toml_text(Path(path)))


def read_data(model: Model, data: DataSource | None) -> Table:
    """Read ``data`` as the [data] section of ``model`` specifies."""
    roles = model.data
    score_columns = [outcome.column or name for name, outcome in model.outcome.items()]
    return read_table(
        data,
        expected_columns=[roles.id, roles.time, *score_columns],
        text_columns=[roles.id],
        decimal=roles.decimal,
        sheet=roles.sheet,
        encoding=roles.encoding,
        rules=build_cell_rules(model),
    )


@contextmanager
def locate_errors_in_file(path: FilePath | None) -> Iterator[None]:
    """Add the model file's ``path``, if there is one, to the location of any `ModelError`."""
    try:
        yield
    except ModelError as error:
        location = f"{format_path(Path(path))}, {error.location}" if path else error.location
        raise ModelError(location, error.reason) from None
