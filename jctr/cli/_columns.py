"""Lays a command's results out in columns."""

from collections.abc import Iterable, Sequence

from jctr._util.console import printable


def aligned(rows: Iterable[Sequence[str | int]], *, labels: int) -> str:
    """Lines whose first `labels` columns are flush left. No width of terminal cuts a number."""
    cells = [[printable(c) if isinstance(c, str) else f"{c:,}" for c in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{'<' if at < labels else '>'}{width}" for at, width in enumerate(widths)]
    return "\n".join(("  " + "  ".join(map(format, row, formats))).rstrip() for row in cells)
