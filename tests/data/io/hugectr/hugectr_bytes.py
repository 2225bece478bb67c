"""HugeCTR's data files, written and read a value at a time, straight from their description."""

import struct

import numpy as np

from jctr.data.io.samples import Columns
from tests.data.helpers import source

KEY_CODES = {"I32": "I", "I64": "q"}


def draw(rows, *, labels=1, dense=2, slots=3, nnz=(1, 1), keys=(0, 50), seed=0):
    """Samples as (labels, dense values, keys of each slot)."""
    rng = np.random.default_rng(seed)
    return [
        (
            rng.integers(0, 2, labels).astype(float).tolist(),
            rng.random(dense, np.float32).tolist(),
            [rng.integers(*keys, n).tolist() for n in rng.integers(nnz[0], nnz[1] + 1, slots)],
        )
        for _ in range(rows)
    ]


def framed(payload, check):
    if check == "None":
        return payload
    return struct.pack("<i", len(payload)) + payload + bytes([sum(payload) % 256])


def header(check, *sizes):
    return framed(struct.pack("<8q", check == "Sum", *sizes, 0, 0, 0), check)


def norm(samples, check="Sum", key_type="I32"):
    blocks = [header(check, len(samples), *map(len, samples[0]))]
    for labels, dense, slots in samples:
        payload = struct.pack(f"<{len(labels) + len(dense)}f", *labels, *dense)
        for keys in slots:
            payload += struct.pack(f"<i{len(keys)}{KEY_CODES[key_type]}", len(keys), *keys)
        blocks.append(framed(payload, check))
    return b"".join(blocks)


def parse_norm(data, key_type="I32"):
    """The samples in a file, or None if anything is wrong with it."""
    at, summed = 0, data[:4] == struct.pack("<i", 64)

    def take(code):
        nonlocal at
        values = struct.unpack_from(f"<{code}", data, at)
        at += struct.calcsize(f"<{code}")
        return list(values)

    def block(read):
        length, start = take("i")[0] if summed else None, at
        values, payload = read(), data[start:at]
        if summed and (length, *take("B")) != (len(payload), sum(payload) % 256):
            raise struct.error
        return values

    def sample():
        floats = take(f"{labels}f"), take(f"{dense}f")
        return *floats, [take(f"{take('i')[0]}{KEY_CODES[key_type]}") for _ in range(slots)]

    try:
        check, rows, labels, dense, slots, *_ = block(lambda: take("8q"))
        if check != summed or labels < 1 or min(rows, dense, slots) < 0:
            return None
        samples = [block(sample) for _ in range(rows)]
    except struct.error:
        return None
    return samples if at == len(data) else None


def read_back(data, **config):
    """The samples that jctr's readers give, in the form of `draw`."""
    rows = source(data, **config)
    dense, slots = map(len, rows.files[0].features)
    columns = Columns.numbered(len(rows.files[0].columns) - dense - slots, dense, slots, "y")
    samples = []
    for block in rows.map(lambda _, block: block, columns.names):
        cells = {name: block.column(name).to_pylist() for name in columns.names}
        for row in range(len(block)):
            labels, values, keys = ([cells[name][row] for name in part] for part in columns)
            samples.append((labels, values, [k if isinstance(k, list) else [k] for k in keys]))
    return samples
