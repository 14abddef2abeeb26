"""`bootstrap` and `sir`: the uncertainty of the parameters by resampling."""

from ordmark.tools.resampling.bootstrap_tool import bootstrap
from ordmark.tools.resampling.result import Bootstrap, ResamplingResult, Sir
from ordmark.tools.resampling.sir_tool import sir

__all__ = ["Bootstrap", "ResamplingResult", "Sir", "bootstrap", "sir"]
