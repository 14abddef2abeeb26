"""`compare`: fits side by side, with likelihood-ratio tests."""

from ordmark.tools.compare.result import Comparison
from ordmark.tools.compare.tool import compare

__all__ = ["Comparison", "compare"]
