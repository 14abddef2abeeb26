"""Description of a data set, before any model is fitted."""

from ordmark.data import DataSource, FilePath, load_model, read_data
from ordmark.errors import InputError
from ordmark.model import read_observations
from ordmark.spec import Model
from ordmark.tools.explore.result import Exploration


def explore(
    data: DataSource,
    *,
    model: Model | FilePath | None = None,
    score: str | None = None,
    id: str | None = None,
    time: str | None = None,
    filter: str | None = None,
) -> Exploration:
    """Summarize the scores in a data set, and suggest which families suit them.

    Args:
        data: The path of a data file, or a pandas or Polars frame.
        model: A model or model file that supplies the [data] section and the outcome's scale. It is needed only for
            data that the other arguments cannot describe.
        score: The score column, or the name of an outcome of ``model``. The default is the first outcome of ``model``,
            or else DV.
        id: The subject column. The default is that of ``model``, or else ID.
        time: The time column. The default is that of ``model``, or else TIME.
        filter: An expression that is true for the rows to keep. It replaces any filter of ``model``.

    Returns:
        The summary, which prints as text and has tables and figures.

    Raises:
        InputError: If the data or the model cannot be read, or if a column is absent or holds an invalid cell.
    """
    data_keys = {"id": id, "time": time, "filter": filter}
    specified_keys = {key: value for key, value in data_keys.items() if value}
    reading_model = _build_reading_model(model, score, specified_keys)
    (outcome_name,) = reading_model.outcome
    try:
        _, records, scores = read_observations(reading_model, read_data(reading_model, data), needs_time=True)
    except InputError as error:
        mentions_model_section = "[" in str(error)
        if model is None and mentions_model_section:
            raise InputError(f"{error}\nFor explore, use --id, --time, --score or --filter, or --model FILE.") from None
        raise
    return Exploration(records.by_occasion, scores[outcome_name])


def _build_reading_model(model: Model | FilePath | None, score: str | None, data_keys: dict[str, str]) -> Model:
    """Return a model that only serves to read the outcome ``score``, with ``data_keys`` in its [data] section.

    The rest of that section and the outcome's keys come from ``model``, if there is one.
    """
    if model is not None and not isinstance(model, Model):
        model = load_model(model)
    fields = model.model_dump(exclude_defaults=True) if model else {"outcome": {}}
    outcome_name = score or next(iter(fields["outcome"]), "DV")
    outcome = fields["outcome"].get(outcome_name, {"family": "po"})
    return Model(data=fields.get("data", {}) | data_keys, outcome={outcome_name: outcome})
