"""Compiled executables are cached on disk, and a cache entry that is corrupt or insecure is never used."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from studies import make_mctmm_model, simulate_mctmm_data

import ordmark
from ordmark.likelihood import kernel
from ordmark.numerics import compilation, executable_cache, runtime


@pytest.mark.slow
def test_evaluate_reuses_cache_unless_corrupt_or_world_writable(tmp_path, monkeypatch):
    monkeypatch.setenv("ORDMARK_CACHE", str(tmp_path))
    data = simulate_mctmm_data()
    compile_count = 0
    original_compile = jax.stages.Lowered.compile

    def count_and_compile(*arguments):
        nonlocal compile_count
        compile_count += 1
        return original_compile(*arguments)

    def evaluate_without_memory_cache():
        kernel.compile_kernel.cache_clear()
        return ordmark.evaluate(make_mctmm_model(), data).ofv

    monkeypatch.setattr(jax.stages.Lowered, "compile", count_and_compile)
    expected_ofv = evaluate_without_memory_cache()
    assert evaluate_without_memory_cache() == expected_ofv
    assert compile_count == 1

    (entry_path,) = tmp_path.glob("compiled/*")
    entry_path.write_bytes(entry_path.read_bytes()[:-9])
    assert evaluate_without_memory_cache() == expected_ofv
    assert compile_count == 2

    entry_path.parent.chmod(0o777)
    assert evaluate_without_memory_cache() == expected_ofv
    assert compile_count == 3


@pytest.mark.parametrize("failing_stage", ["load", "run"])
def test_compile_function_recompiles_failing_cache_entry(tmp_path, monkeypatch, failing_stage):
    monkeypatch.setenv("ORDMARK_CACHE", str(tmp_path))
    failures = []

    def evaluate_function():
        argument_types = [((3,), float)] * 2
        function = compilation.compile_function(
            lambda values, scratch: scratch.at[:].set(2 * values), *argument_types, donated_positions=[1]
        )
        with runtime.use_jax_settings():
            return function(np.arange(3.0), runtime.to_device(np.ones(3)).copy()).tolist()

    def run_broken_executable(values, scratch):
        failures.append("run")
        scratch.delete()
        raise jax.errors.JaxRuntimeError("NOT_FOUND: Function not found")

    def load_broken_executable(*arguments):
        if failing_stage == "run":
            return run_broken_executable
        failures.append("load")
        raise EOFError

    evaluate_function()
    with monkeypatch.context() as patch:
        patch.setattr(executable_cache, "deserialize_and_load", load_broken_executable)
        assert evaluate_function() == [0, 2, 4]
    assert failures == [failing_stage]
    monkeypatch.setattr(jax.stages.Lowered, "compile", None)  # the entry was replaced, so nothing is compiled
    assert evaluate_function() == [0, 2, 4]


@pytest.mark.slow
def test_compile_function_stores_nothing_when_jax_cache_is_enabled(tmp_path):
    script = """
import jax, numpy as np
from ordmark.numerics.compilation import compile_function
from ordmark.numerics.runtime import use_jax_settings
with use_jax_settings():
    print(compile_function(lambda values: jax.numpy.exp(values).sum(), ((3,), float))(np.zeros(3)))
"""
    jax_cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    for directory, variables in (("first", jax_cache), ("second", jax_cache), ("second", {})):
        assert not list(tmp_path.glob(f"{directory}/compiled/*"))
        environment = os.environ | variables | {"ORDMARK_CACHE": str(tmp_path / directory)}
        assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "3.0\n"


def test_compile_function_drops_option_that_xla_rejects(monkeypatch):
    monkeypatch.setenv("ORDMARK_CACHE", "off")
    monkeypatch.setitem(compilation.XLA_OPTIONS, "xla_removed_option", True)
    with runtime.use_jax_settings():
        assert compilation.compile_function(lambda value: value + 1, ((), float))(np.float64(2)) == 3


def test_compile_function_evicts_oldest_entries_and_stale_temporary_files(tmp_path, monkeypatch):
    monkeypatch.setenv("ORDMARK_CACHE", str(tmp_path))
    monkeypatch.setattr(executable_cache, "MAX_CACHE_ENTRIES", 2)
    directory = tmp_path / "compiled"
    directory.mkdir(0o700)
    for modification_time, name in enumerate([".stale.new", "oldest.xla", "recent.xla"]):
        (directory / name).touch()
        os.utime(directory / name, (modification_time, modification_time))

    compilation.compile_function(lambda value: value + 1, ((), float))

    names = {path.name for path in directory.iterdir()}
    assert len(names) == 2
    assert names.isdisjoint({".stale.new", "oldest.xla"})
