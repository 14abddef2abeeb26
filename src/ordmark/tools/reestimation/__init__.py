"""`reestimate` and `power`: fits of simulated studies."""

from ordmark.tools.reestimation.power_tool import power
from ordmark.tools.reestimation.reestimate_tool import reestimate
from ordmark.tools.reestimation.result import Power, Reestimation

__all__ = ["Power", "Reestimation", "power", "reestimate"]
