"""Loading a saved analysis as the result class of its kind."""

from pathlib import Path

from ordmark.data import FilePath
from ordmark.execution import read_saved_analysis
from ordmark.output import Analysis
from ordmark.tools.covariate_search import Search
from ordmark.tools.reestimation import Power, Reestimation
from ordmark.tools.resampling import Bootstrap, Sir

ANALYSIS_CLASSES_BY_KIND: dict[str, type[Analysis]] = {
    analysis_class.kind: analysis_class for analysis_class in (Bootstrap, Sir, Search, Reestimation, Power)
}


def load_analysis(directory: FilePath) -> Analysis:
    """Read the saved result of a bootstrap, SIR, covariate search, re-estimation or power analysis.

    Args:
        directory: The output directory of the analysis, such as ``run1/bootstrap``.

    Returns:
        A `Bootstrap`, `Sir`, `Search`, `Reestimation` or `Power`.

    Raises:
        InputError: ``directory`` holds no finished analysis, the result is damaged, or a newer release wrote it.
    """
    saved = read_saved_analysis(Path(directory))
    analysis_class = ANALYSIS_CLASSES_BY_KIND[saved.kind]
    return analysis_class(
        about=saved.about, data_frames=saved.data_frames, notes=saved.notes, source_fit_digest=saved.source_fit_digest
    )
