import struct

import numpy as np
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from jctr.data import hashing
from tests.data.helpers import encode, fmix64, signed

PINNED_CROSSES = {
    (1, 2): 0x4B180FEC3EF3D4AC,
    (2, 1): 0x41525B709A47B22B,
    (0, -1): 0x6538869068B9A265,
    (None, 2): 0x94EAD19B17404EA1,
}
PINNED_BUCKETS = {"0": 0, "1": 6604, "-1": 64289, "4294967301": 52202, "news": 73506}
int64s = st.integers(-(2**63), 2**63 - 1)


def cross(parts):
    keys = np.array([[part or 0 for part in parts]])
    return hashing.cross_keys(keys, np.array([[part is None for part in parts]]))[0]


def test_xxh64_matches_the_reference_at_every_length():
    data = np.random.default_rng(0).integers(0, 256, 140, np.uint8)
    got = [hashing.xxh64(data, 3, stop) for stop in range(3, 140)]
    assert got == [xxhash.xxh64_intdigest(data[3:stop].tobytes()) for stop in range(3, 140)]


def test_pinned_crosses():
    assert list(map(cross, PINNED_CROSSES)) == list(map(signed, PINNED_CROSSES.values()))


@given(st.lists(int64s, min_size=2, max_size=6))
def test_a_cross_is_the_hash_of_its_keys(parts):
    assert cross(parts) == signed(xxhash.xxh64_intdigest(struct.pack(f"<{len(parts)}q", *parts)))


def test_pinned_buckets():
    column = {"name": "a", "ids": "hash", "rows": 100_000}
    batch = encode({"y": [0] * 5, "a": list(PINNED_BUCKETS)}, categorical=[column])
    assert batch.keys[:, 0].tolist() == list(PINNED_BUCKETS.values())


@given(int64s)
def test_mix_is_murmur_hash_s_finaliser(key):
    assert hashing.mix(key) == fmix64(key)
