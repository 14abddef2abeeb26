"""`explore`: a description of the scores, before any model is fitted."""

from ordmark.tools.explore.result import Exploration
from ordmark.tools.explore.tool import explore

__all__ = ["Exploration", "explore"]
