"""Reading and decoding text files."""

import gzip
import os
import zlib
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from ordmark.errors import InputError

FilePath: TypeAlias = str | PathLike[str]

MAX_TEXT_BYTES = 2**31  # after decompression
READ_CHUNK_BYTES = 2**24


def format_path(path: Path) -> str:
    """Return ``path`` as encodable text, with an escape sequence for each byte that is not valid UTF-8."""
    return os.fsencode(path).decode("utf-8", "backslashreplace")


def read_toml_text(path: Path) -> str:
    """Return the contents of the TOML file at ``path``, which is UTF-8 with an optional byte order mark."""
    try:
        return _read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{format_path(path)}, line {line_number}: the text is not UTF-8, which TOML requires. Save it as UTF-8."
        ) from None


def read_data_text(path: Path, encoding: str | None) -> str:
    """Return the contents of the data file at ``path``. ``encoding`` is as in `decode_data`."""
    return decode_data(_read_bytes(path), encoding, format_path(path))


def decode_data(content: bytes, encoding: str | None, source: str) -> str:
    """Decode ``content`` as ``encoding``, or by default as UTF-16 with a byte order mark, UTF-8 or Windows-1252.

    ``source`` names the file in errors.
    """
    if encoding is not None:
        try:
            return content.decode(encoding).removeprefix("\N{BYTE ORDER MARK}")
        except (LookupError, ValueError) as error:
            raise InputError(f'Cannot decode {source} ({error}). Correct [data] encoding = "{encoding}".') from None

    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(content or b"\n", user_encodings=["utf-8", "windows-1252"])
    is_supported = decoded.original_encoding in ("utf-8", "utf-16le", "utf-16be", "windows-1252")
    text = decoded.unicode_markup
    if text is None or "\0" in text or decoded.contains_replacement_characters or not is_supported:
        raise InputError(
            f"{source} is not a text file in UTF-8, UTF-16 or Windows-1252. Give it the extension of its format, "
            'save it as UTF-8, or specify its encoding, as in [data] encoding = "utf-16-le".'
        )
    return text


def _read_bytes(path: Path) -> bytes:
    """Return the contents of ``path``, decompressed if its extension is ``.gz``."""
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    chunks = []
    try:
        with open_file(path, "rb") as file:
            for chunk in iter(partial(file.read, READ_CHUNK_BYTES), b""):
                chunks.append(chunk)
                if len(chunks) * READ_CHUNK_BYTES >= MAX_TEXT_BYTES:
                    raise InputError(
                        f"{format_path(path)} holds over 2 GB of text. Leave out columns or rows, or use Parquet."
                    )
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {format_path(path)}: {reason}. Check the file.") from None
    return b"".join(chunks)
