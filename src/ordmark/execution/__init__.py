"""Running many tasks, locally or on a cluster, with checkpoints from which a run resumes."""

from ordmark.execution.result_file import RESULT_FILE_NAME, read_saved_analysis
from ordmark.execution.runner import TaskRunner
from ordmark.execution.runs import open_run

__all__ = ["RESULT_FILE_NAME", "TaskRunner", "open_run", "read_saved_analysis"]
