"""The exceptions for invalid input, and helpers for their messages. Each message gives the location and a hint."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral

MIN_NAME_SIMILARITY = 0.65  # the ratio of difflib from which a known name is suggested
MAX_QUOTED_LENGTH = 60  # characters of one cell or name in a message


class InputError(ValueError):
    """A model, data set or option that cannot be used. The message says where the problem is and how to correct it."""


class ModelError(InputError):
    """An error at one key of the model.

    Attributes:
        location: The section and key, such as ``[outcome.DV] effect``.
        reason: What is invalid there, and how to correct it.
    """

    def __init__(self, location: str, reason: str) -> None:
        super().__init__(location, reason)
        self.location = location
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.location}: {self.reason}"


@contextmanager
def locate_errors_in_section(section: str) -> Iterator[None]:
    """Add ``section``, such as ``outcome.DV``, to the location of any `ModelError` that names only a key."""
    try:
        yield
    except ModelError as error:
        if error.location.startswith("["):
            raise error from None
        raise ModelError(f"[{section}] {error.location}", error.reason) from None


def validate_integer(name: str, value: object, minimum: int, maximum: int) -> int:
    """Return ``value``, the option ``name``, if it is an integer from ``minimum`` to ``maximum`` inclusive."""
    if not (isinstance(value, Integral) and minimum <= int(value) <= maximum):
        raise InputError(f"{name} must be an integer from {minimum} to {maximum:,}, not {value}.")
    return int(value)


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return a sentence that suggests the one of ``known`` that is closest to ``name``, or else lists them."""
    known_by_folded_name = {known_name.casefold(): known_name for known_name in known_names}
    if not known_by_folded_name:
        return "There are none to choose from."
    matches = difflib.get_close_matches(name.casefold(), known_by_folded_name, n=1, cutoff=MIN_NAME_SIMILARITY)
    if matches:
        return f"Did you mean '{known_by_folded_name[matches[0]]}'?"
    return f"The choices are: {format_list(known_by_folded_name.values())}."


def format_list(items: Iterable[object], max_items: int = 20) -> str:
    """Return the first ``max_items`` of ``items`` separated by commas, with an ellipsis if there are more."""
    texts = [str(item)[:MAX_QUOTED_LENGTH] for item in items]
    ellipsis = ", ..." if len(texts) > max_items else ""
    return ", ".join(texts[:max_items]) + ellipsis
