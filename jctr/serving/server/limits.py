"""What the server takes on, and the answers with which it refuses more."""

import dataclasses

from jctr.errors import Error


class Refusal(Error):
    """A request that gets another status than a mistake's 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    body_bytes: int = 8 << 20
    rows: int = 10_000
    queue: int = 256
    """The requests that may wait to be scored."""
    upload_seconds: float = 30

    @property
    def held_bytes(self) -> int:
        """Of the bodies of all unanswered requests."""
        return 4 * self.body_bytes

    def check_body(self, size: int) -> None:
        if size > self.body_bytes:
            raise Refusal(413, f"The body is over {self.body_bytes:,} bytes. Send fewer rows.")

    def check_table(self, rows: int, columns: int = 0, context_bytes: int = 0) -> None:
        """A small body can stand for a large table, by what its rows share or leave out."""
        if rows > self.rows:
            raise Refusal(413, f"The request has {rows:,} rows. Send {self.rows:,} at most.")
        if rows * columns > (most := self.body_bytes // 4):
            raise Refusal(
                413,
                f"The request has {rows:,} rows of {columns:,} columns. "
                f"Send {most:,} cells at most.",
            )
        if rows * context_bytes > (most := 2 * self.body_bytes):
            raise Refusal(
                413,
                f"The context, once for each of {rows:,} rows, is over {most:,} bytes. Send fewer "
                "rows, or shorter lists.",
            )
