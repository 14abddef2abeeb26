"""Atomic writes: a file or directory is built under a temporary name, and then renamed to its destination."""

import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def stage_paths(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """Yield a hidden temporary sibling of each of ``paths``, and rename each to its destination if the block succeeds.

    The block must create a file or a directory at every temporary path. Each rename is atomic, but the sequence is
    not: if one fails, the earlier destinations have already been replaced. A directory can only replace an absent
    or, on POSIX, an empty directory. Whatever remains at a temporary path is removed on exit.

    Raises:
        OSError: If a rename fails.
    """
    temporary_paths = [path.with_name(f".{uuid.uuid4().hex}.new") for path in paths]
    try:
        yield list(temporary_paths)
        for temporary_path, path in zip(temporary_paths, paths, strict=True):
            temporary_path.replace(path)
    finally:
        for temporary_path in temporary_paths:
            _remove_path(temporary_path)


def _remove_path(path: Path) -> None:
    """Remove the file or directory at ``path``, if any. A failure is ignored, so that it masks no earlier error."""
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
