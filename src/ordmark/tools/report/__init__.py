"""`report`: one HTML page with a fit's model, estimates and checks."""

from ordmark.tools.report.tool import report

__all__ = ["report"]
