"""The on-disk cache of compiled executables."""

import hashlib
import os
import platform
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled, Lowered
from platformdirs import user_cache_path

from ordmark.atomic_write import stage_paths

MAX_CACHE_ENTRIES = 400  # of about 0.4 MB each
CHECKSUM_SIZE = hashlib.sha256().digest_size


@dataclass(frozen=True)
class CacheEntry:
    """The file for one executable: a SHA-256 checksum, followed by the serialized executable."""

    path: Path

    def load_executable(self, lowered: Lowered) -> Compiled | None:
        """Return the stored executable of ``lowered``, or None if the file is absent, corrupt or fails to load."""
        with suppress(Exception):  # unpickling and XLA's loader have no common exception type
            content = self.path.read_bytes()
            payload = content[CHECKSUM_SIZE:]
            if hashlib.sha256(payload).digest() == content[:CHECKSUM_SIZE]:
                self.path.touch()
                return deserialize_and_load(payload, lowered.in_tree, lowered.out_tree, "cpu", jax.devices("cpu")[:1])
        return None

    def store_executable(self, executable: Compiled) -> None:
        """Replace the entry with ``executable``, and evict the least recently used entries.

        With JAX's own cache enabled the entry is only removed. ``executable`` may then have been loaded from that
        cache, and XLA serializes a loaded executable without its machine code.
        """
        with suppress(OSError, NotImplementedError):
            self.path.unlink(missing_ok=True)
            if jax.config.values["jax_enable_compilation_cache"] and jax.config.values["jax_compilation_cache_dir"]:
                return
            payload = serialize(executable)[0]
            with stage_paths([self.path]) as (temporary_path,):
                temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
            _evict_old_entries(self.path.parent)


def find_cache_entry(lowered: Lowered, options: Mapping[str, object]) -> CacheEntry | None:
    """Return the entry for ``lowered`` under the XLA ``options`` on this machine, or None if it cannot be cached."""
    directory = _find_cache_directory()
    if directory is None:
        return None
    program_text = lowered.as_text()
    if "python_cpu_callback" in program_text:  # diffrax has callbacks, which cannot be serialized
        return None
    machine = platform.node(), np.show_config("dicts").get("SIMD Extensions"), os.environ.get("XLA_FLAGS")
    key = repr((program_text, options, jax.__version__, version("jaxlib"), machine))
    return CacheEntry(directory / f"{hashlib.sha256(key.encode()).hexdigest()}.xla")


def _find_cache_directory() -> Path | None:
    """Return the cache directory. It holds machine code, so it is not used if another user can write to it."""
    specified = os.environ.get("ORDMARK_CACHE", "")
    if specified.lower() == "off":
        return None
    directory = Path(specified or user_cache_path("ordmark"), "compiled")
    with suppress(OSError):
        directory.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private_directory(directory):
            return directory
    return None


def _is_private_directory(directory: Path) -> bool:
    """Return whether only the current user can write to ``directory``. This is checked only on POSIX."""
    if os.name != "posix":
        return True
    status = directory.stat()
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _evict_old_entries(directory: Path) -> None:
    """Remove all but the `MAX_CACHE_ENTRIES` most recently used files from ``directory``.

    A temporary file that a killed process left behind counts as an entry, so it too is eventually removed.
    """
    paths = [*directory.glob("*.xla"), *directory.glob(".*.new")]
    paths.sort(key=lambda path: path.stat().st_mtime)
    for path in paths[:-MAX_CACHE_ENTRIES]:
        path.unlink()
