import os
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("ORDMARK_CACHE", str(Path(__file__).parent.parent / ".pytest_cache"))
if version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it does not have
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")  # compiles twice as fast
if "PYTEST_XDIST_WORKER" in os.environ:  # the tests themselves already fill the cores
    os.environ.setdefault("ORDMARK_THREADS", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("ordmark", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("ordmark")


@pytest.fixture(scope="session")
def shared():
    """Return the directory of reference results and benchmark studies, which are not part of the project."""
    path = os.environ.get("ORDMARK_REFERENCE")
    if not path:
        pytest.skip("ORDMARK_REFERENCE does not name the reference material")
    return Path(path)


@pytest.fixture(scope="module")
def unoptimized_compilation():
    """Disable XLA's optimizer for a test module whose time goes to compiling models for a few rows."""
    from ordmark.likelihood import kernel
    from ordmark.numerics import compilation, state_solver
    from ordmark.simulation import compiled_steps

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(compilation.XLA_OPTIONS, "xla_backend_optimization_level", 0)
        yield
    kernel.compile_kernel.cache_clear()
    compiled_steps._compile_for_shapes.cache_clear()
    state_solver.compile_ode_solver.cache_clear()
