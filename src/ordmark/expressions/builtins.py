"""The names that every expression may use, besides columns, parameters and states."""

from ordmark.expressions.tree import Name

PREVIOUS_SCORE_INPUT = Name("prev")
TIME_INPUT = Name("t")

# A baseline hazard also needs the time interval that a row covers, and the time inside it at which it is evaluated.
# The parentheses keep these names apart from any that a user can write.
START_TIME_INPUT = Name("(begin)")
END_TIME_INPUT = Name("(end)")
EVALUATION_TIME_INPUT = Name("(moment)")
HAZARD_TIME_INPUTS = (START_TIME_INPUT, END_TIME_INPUT, EVALUATION_TIME_INPUT)
