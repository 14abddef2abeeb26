"""`predict`: the probability of each score over time, and durations."""

from ordmark.tools.predict.result import Prediction
from ordmark.tools.predict.tool import predict

__all__ = ["Prediction", "predict"]
