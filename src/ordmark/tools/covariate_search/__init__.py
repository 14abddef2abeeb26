"""`search`: stepwise selection of covariates."""

from ordmark.tools.covariate_search.result import Search
from ordmark.tools.covariate_search.tool import search

__all__ = ["Search", "search"]
