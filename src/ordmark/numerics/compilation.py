"""Ahead-of-time compilation, once on each machine. JAX's own cache is a global setting, so it is left to the user."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from threading import Lock
from typing import Any

import jax
import numpy as np
from jax.errors import JaxRuntimeError
from jax.stages import Compiled, Lowered

from ordmark.numerics.executable_cache import CacheEntry, find_cache_entry
from ordmark.numerics.runtime import to_device, use_jax_settings

# These only affect speed. XLA's options are not a stable interface, so any that it rejects are dropped.
XLA_OPTIONS: dict[str, Any] = {
    # XLA's own threads gain nothing on arrays this small, and they make concurrent calls queue.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_prefer_vector_width": 512,  # where the processor has it
    "xla_backend_optimization_level": 1,  # higher levels compile more slowly and run no faster
}
LEGACY_EMITTER_OPTIONS = {"xla_cpu_use_fusion_emitters": False}


def compile_function(
    function: Callable[..., Any],
    *arguments: tuple[tuple[int, ...], type],
    donated_positions: Sequence[int] = (),
    use_fusion_emitters: bool = False,
) -> Callable[..., Any]:
    """Return ``function`` compiled, or loaded from the cache. Call the result inside `use_jax_settings`.

    Args:
        function: A function of arrays.
        arguments: The shape and dtype of each argument.
        donated_positions: The positions of scratch arguments, whose buffers are reused and whose values are unused.
        use_fusion_emitters: Whether to use XLA's fusion emitters. The legacy emitters, where XLA has them,
            compile twice as fast. Only the kernel for plain rows is faster with the fusion emitters.
    """
    options = XLA_OPTIONS if use_fusion_emitters else XLA_OPTIONS | LEGACY_EMITTER_OPTIONS
    with use_jax_settings():
        argument_types = [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in arguments]
        lowered = jax.jit(function, donate_argnums=donated_positions).lower(*argument_types)
        entry = find_cache_entry(lowered, options)
        if entry is None:
            return _compile_lowered(lowered, options)
        loaded = entry.load_executable(lowered)
        if loaded is not None:
            return _LoadedExecutable(loaded, lowered, options, entry, donated_positions)
        executable = _compile_lowered(lowered, options)
        entry.store_executable(executable)
        return executable


@dataclass
class _LoadedExecutable:
    """An executable from the cache, which is compiled again if it fails. XLA finds missing code only at run time."""

    loaded: Compiled
    lowered: Lowered
    options: dict[str, Any]
    entry: CacheEntry
    donated_positions: Sequence[int]
    recompiled: Compiled | None = None
    lock: Lock = field(default_factory=Lock)

    def __call__(self, *arguments: Any) -> Any:
        """Run the executable on ``arguments``. On its first failure, recompile it and retry."""
        if self.recompiled is not None:
            return self.recompiled(*arguments)
        try:
            return jax.block_until_ready(self.loaded(*arguments))
        except JaxRuntimeError:
            with self.lock:
                if self.recompiled is None:
                    self.recompiled = _compile_lowered(self.lowered, self.options)
                    self.entry.store_executable(self.recompiled)
        retry_arguments = list(arguments)
        for position in self.donated_positions:  # the failed call consumed these buffers
            retry_arguments[position] = to_device(np.zeros(arguments[position].shape)).copy()
        return self.recompiled(*retry_arguments)


def _compile_lowered(lowered: Lowered, options: dict[str, Any]) -> Compiled:
    """Compile ``lowered`` with those of the ``options`` that the installed XLA accepts."""
    try:
        return lowered.compile(options)
    except JaxRuntimeError:
        supported_options = {name: value for name, value in options.items() if _is_option_supported(name, value)}
        if supported_options == options:
            raise
        return lowered.compile(supported_options)


@cache
def _is_option_supported(name: str, value: Any) -> bool:
    """Return whether XLA compiles a trivial function with the option ``name`` set to ``value``."""
    try:
        jax.jit(lambda argument: argument).lower(0.0).compile({name: value})
    except JaxRuntimeError:
        return False
    return True
