"""`daily_grades`: from CDISC adverse-event episodes to a grade for each day."""

from ordmark.tools.daily_grades.tool import DailyGrades, daily_grades

__all__ = ["DailyGrades", "daily_grades"]
