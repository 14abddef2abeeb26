"""The tool `compare`."""

from collections.abc import Mapping, Sequence

from ordmark.data import FilePath
from ordmark.errors import InputError
from ordmark.fits import Fit, resolve_fit
from ordmark.tools.compare.result import NESTED_USAGE_MESSAGE, Comparison


def compare(
    fits: Mapping[str, Fit | FilePath] | Sequence[Fit | FilePath], *, nested: Sequence[tuple[str, str]] = ()
) -> Comparison:
    """List fits, rank those whose OFVs are comparable, and test nested pairs.

    Args:
        fits: Fits or their directories, in a dictionary by name or in a list. In a list, a directory is named by its
            path, and a `Fit` by its position: "1", "2", ...
        nested: The pairs of names (smaller, larger) for likelihood-ratio tests.

    Returns:
        The table of the fits, the tests, and the reason why any fit is not ranked.

    Raises:
        InputError: A fit cannot be loaded, or a pair in ``nested`` is unknown, in the wrong order or not comparable.
    """
    if isinstance(fits, str) or not isinstance(fits, Mapping | Sequence) or not fits:
        raise InputError("Give the fits to compare as a list, or as a dictionary by name.")
    if isinstance(nested, bool):
        raise InputError(NESTED_USAGE_MESSAGE)
    if not isinstance(fits, Mapping):
        fits = {str(position if isinstance(fit, Fit) else fit): fit for position, fit in enumerate(fits, start=1)}
    return Comparison({name: resolve_fit(fit) for name, fit in fits.items()}, tuple(nested))
