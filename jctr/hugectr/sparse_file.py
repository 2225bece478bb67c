"""HugeCTR's sparse model file: for each key a record of key, slot id if Localized, and vector."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from jctr._util.atomic import atomic_file
from jctr._util.paths import user_path
from jctr.data.io.samples import KEY_TYPES
from jctr.errors import Error
from jctr.hugectr.config import Config, Embedding

_SCAN_ROWS = 1 << 20


class Records(NamedTuple):
    keys: np.ndarray
    slots: np.ndarray | None
    """Each key's slot within its embedding. A Distributed embedding records none."""
    values: np.ndarray


class RecordLayout(NamedTuple):
    key_type: str
    dim: int
    slot_bytes: int = 0
    """0 if Distributed; else a key's size up to HugeCTR 2.2, and 8 after."""
    slots: int = 0

    @classmethod
    def of(cls, config: Config, embedding: Embedding) -> Self:
        """The layout that the config's release of HugeCTR writes."""
        key_type = config.solver.input_key_type
        if not embedding.localized:
            return cls(key_type, embedding.dim)
        slot_bytes = KEY_TYPES[key_type].itemsize if config.version in ("2.1", "2.2") else 8
        return cls(key_type, embedding.dim, slot_bytes, len(config.fields(embedding)))

    @property
    def record(self) -> np.dtype:
        slot = [("slot", f"<u{self.slot_bytes}")] if self.slot_bytes else []
        return np.dtype([("key", KEY_TYPES[self.key_type]), *slot, ("values", "<f4", (self.dim,))])


def name(prefix: str, embedding: int, step: int) -> Path:
    return user_path(f"{prefix}{embedding}_sparse_{step}.model")


def write(path: Path, layout: RecordLayout, chunks: Iterable[Records]) -> None:
    """Writes a table, which may come a chunk at a time."""
    with atomic_file(path) as temporary, temporary.open("wb") as file:
        for keys, slots, values in chunks:
            records = np.empty(len(keys), layout.record)
            records["key"], records["values"] = keys, values
            if layout.key_type == "I32" and (wide := records["key"] != keys).any():
                raise Error(
                    f"{path}: the key {keys[wide][0]} doesn't fit I32. Set solver.input_key_type "
                    "to I64."
                )
            if layout.slot_bytes:
                records["slot"] = slots
            file.write(records.tobytes())


def read(path: Path, layout: RecordLayout) -> Records:
    """Views of a file that is mapped, not loaded, so that a large table can be taken in chunks.

    A Localized file may have slot ids of either size; `layout` only breaks a tie.
    """
    other_sizes = {KEY_TYPES[layout.key_type].itemsize, 8} - {layout.slot_bytes}
    layouts = [layout, *(layout._replace(slot_bytes=n) for n in other_sizes if layout.slot_bytes)]
    try:
        size = path.stat().st_size
        data = np.memmap(path, np.uint8, "r") if size else np.zeros(0, np.uint8)
    except OSError as error:
        raise Error(f"{path} can't be read: {error.strerror}. Check the path.") from None
    remedy = "Check that it is whole, and input_key_type, embedding_vec_size and the layer's type."
    fitting = [data.view(each.record) for each in layouts if size % each.record.itemsize == 0]
    if not fitting:
        record = layout.record.itemsize
        raise Error(
            f"{path} has {size:,} bytes, which is not a whole number of {record}-byte records: the "
            f"last starts at offset {size - size % record} and has {size % record}. {remedy}"
        )
    if not layout.slot_bytes:
        return Records(fitting[0]["key"], None, fitting[0]["values"])
    strays = []
    for records in fitting:
        if (stray := _first_stray(records["slot"], layout.slots)) is None:
            return Records(records["key"], records["slot"], records["values"])
        strays.append((stray * records.itemsize + records["key"].itemsize, records["slot"][stray]))
    offset, slot = max(strays)
    raise Error(
        f"{path}, offset {offset}: the slot id is {slot}, but the embedding has {layout.slots} "
        f"slots. {remedy}"
    )


def _first_stray(slots: np.ndarray, count: int) -> int | None:
    for start in range(0, len(slots), _SCAN_ROWS):
        if (stray := slots[start : start + _SCAN_ROWS] >= count).any():
            return start + int(stray.argmax())
    return None
