"""The base class and field types of every section of a model, design or scenario, and their validation errors."""

import tomllib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from ordmark.errors import MAX_QUOTED_LENGTH, InputError, ModelError, suggest_name
from ordmark.expressions import parse_expression

IDENTIFIER_PATTERN = r"[^\W\d]\w*"

# The sections that stand for an entire file, and the tables of a file whose entries are named sections.
FILE_SECTION_NAMES = ("Model", "Design", "Scenario")
NAMED_SECTION_TABLES = ("outcome", "state", "regimen")

# By top-level key, how to write an entry that must be a table.
TABLE_EXAMPLES = {
    "random": "eta = { sd = 0.5 }",
    "outcome": "[outcome.DV], named for the score column",
    "visits": "NAME = { every = 28 } or NAME = { times = [56, 112] }, named for an outcome",
}


def _convert_number_to_formula(value: object) -> object:
    """Return ``value`` as the text of an expression if it is a number, and otherwise unchanged."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return repr(float(value))
    return value


def _validate_formula(text: str) -> str:
    """Return ``text``, or raise ValueError if it is not a valid expression."""
    parse_expression(text)
    return text


def ensure_list(value: object) -> object:
    """Return ``value`` if it is a list or a tuple, and otherwise a list that holds it."""
    return value if isinstance(value, list | tuple) else [value]


def normalize_case(value: object) -> object:
    """Return ``value`` in lower case if it is a string, and otherwise unchanged."""
    return value.lower() if isinstance(value, str) else value


Formula = Annotated[str, BeforeValidator(_convert_number_to_formula), AfterValidator(_validate_formula)]
FiniteFloat = Annotated[float, Field(allow_inf_nan=False)]
PositiveFloat = Annotated[FiniteFloat, Field(gt=0)]
NonNegativeFloat = Annotated[FiniteFloat, Field(ge=0)]
CarryDirection = Annotated[Literal["backward", "forward"], BeforeValidator(normalize_case)]


class Section(BaseModel):
    """An immutable table of fields. An unknown key or an invalid value raises a `ModelError` with its location."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise _convert_validation_error(error, type(self)) from None

    # Makes pydantic build nested sections without calling __init__, so that an error keeps its full path.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @classmethod
    def from_toml(cls, text: str) -> Self:
        """Parse and validate a TOML document.

        Args:
            text: The contents of the file.

        Returns:
            The object that the document specifies.

        Raises:
            InputError: If ``text`` is not valid TOML, or has an unknown key or an invalid value.
        """
        try:
            return cls(**tomllib.loads(text))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            hint = "Each key appears once, expressions and words need quotation marks, and 0.5 needs its 0."
            raise ModelError("TOML syntax", f"{error}. {hint}") from None

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, fields: object) -> object:
        """Return ``fields``, or raise ValueError for the first unknown key."""
        if isinstance(fields, Mapping):
            for key in fields:
                if key not in cls.model_fields and not cls._accepts_extra_key(key, fields):
                    raise ValueError(describe_unknown_key(str(key), cls))
        return fields

    @classmethod
    def _accepts_extra_key(cls, key: object, fields: Mapping[object, object]) -> bool:
        """Return whether ``key``, which is not a field, may appear among the unvalidated ``fields``."""
        return False


def describe_unknown_key(key: str, section_type: type[Section]) -> str:
    """Return the error message for the unknown ``key`` in a section of ``section_type``."""
    return f"there is no key '{key}'. {suggest_name(key, section_type.model_fields)}"


def _convert_validation_error(error: ValidationError, section_type: type) -> InputError:
    """Return the first problem in pydantic's ``error`` about a ``section_type``, located as the user wrote it."""
    details = error.errors()[0]
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, ModelError):
        return cause

    path = [str(component) for component in details["loc"]]
    if section_type.__name__ in FILE_SECTION_NAMES:
        location = _format_file_location(path)
        top_level_key = path[0] if path else ""
    else:
        location = f"{section_type.__name__}({path[0] if path else ''})"
        top_level_key = ""

    if details["type"] == "missing":
        if top_level_key == "outcome":
            return ModelError(location, 'this is required. Add a section such as [outcome.DV], with family = "mctmm".')
        return ModelError(location, "this is required. Add it.")
    if details["type"] == "model_type":
        example = TABLE_EXAMPLES.get(top_level_key, f"[{top_level_key}]")
        if top_level_key == "outcome" and "exit" in path:
            example = "[outcome.DV.exit.death], named for the exit"
        return ModelError(location, f"this must be a table, such as {example}.")
    if cause:
        return ModelError(location, str(cause))
    return ModelError(location, f"{details['msg']}, but it is {str(details['input'])[:MAX_QUOTED_LENGTH]}.")


def _format_file_location(path: list[str]) -> str:
    """Return pydantic's ``path`` to a value as a table header and up to two keys, such as ``[outcome.DV] effect``."""
    if not path:
        return "top level"
    if path[0] == "visits":
        path = [path[0], *path[2:]]  # without the tag that says whether the visits are a list or a table
    if path[2:3] == ["exit"]:
        header_length = 4
    elif path[0] in NAMED_SECTION_TABLES:
        header_length = 2
    else:
        header_length = 1
    header = ".".join(path[:header_length])
    keys = " ".join(path[header_length : header_length + 2])
    return f"[{header}] {keys}".strip()
