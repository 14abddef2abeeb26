"""`trial`: regimens compared in simulated trials."""

from ordmark.tools.trial.result import Trial
from ordmark.tools.trial.tool import build_dose_protocols, trial

__all__ = ["Trial", "build_dose_protocols", "trial"]
