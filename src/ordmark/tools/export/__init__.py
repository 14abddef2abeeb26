"""`export`: a copy of a fit that holds no patient data."""

from ordmark.tools.export.tool import export

__all__ = ["export"]
