"""`check`: a model's simulations beside its data."""

from ordmark.tools.check.result import Checks
from ordmark.tools.check.tool import check

__all__ = ["Checks", "check"]
