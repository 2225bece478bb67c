"""The copy of scattered rows."""

import triton
import triton.language as tl


@triton.jit
def copy_rows(
    source: tl.tensor,
    rows: tl.tensor,
    places: tl.tensor,
    count: tl.tensor,
    updated: tl.tensor,
    ENTRIES: tl.constexpr,
    DIM: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Reads each row once, and writes it to each array at that array's place. -1 skips either."""
    entry = tl.program_id(0) * ENTRIES + tl.arange(0, ENTRIES)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    row = tl.load(rows + entry, entry < count, -1).to(tl.int64)
    copied = (row >= 0) & (column < DIM)
    values = tl.load(source + row * DIM + column, copied)
    for n in tl.static_range(len(updated)):
        place = tl.load(places[n] + entry, entry < count, -1).to(tl.int64)
        tl.store(updated[n] + place * DIM + column, values, copied & (place >= 0))
