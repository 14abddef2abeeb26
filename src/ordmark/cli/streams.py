"""Standard streams whose failure does not interrupt a command, so that its results are still saved."""

from typing import Any, TextIO


class GuardedStream:
    """A proxy for ``stream`` that records the first write error in ``error_message`` and then discards all output.

    ``stream`` is None if its file descriptor was closed when the process started.
    """

    def __init__(self, stream: TextIO | None) -> None:
        self.stream = stream
        self.error_message: str | None = None

    def write(self, text: str) -> int:
        """Write ``text`` unless the stream has failed, and return its length."""
        if self.stream is None:
            self.error_message = "it is closed"
        elif self.error_message is None:
            try:
                self.stream.write(text)
            except OSError as error:
                self.error_message = error.strerror or str(error)
        return len(text)

    def flush(self) -> None:
        """Flush the stream unless it has failed."""
        if self.stream is not None and self.error_message is None:
            try:
                self.stream.flush()
            except OSError as error:
                self.error_message = error.strerror or str(error)

    def isatty(self) -> bool:
        """Return whether the stream is a terminal."""
        return self.stream is not None and self.stream.isatty()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)
