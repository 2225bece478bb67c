"""The hashes behind ids, crosses and hash buckets. Stored models depend on every bit of them."""

import numpy as np
from numpy import uint64

from jctr._util.loops import compiled, inlined, rotated, word_at

P1 = uint64(0x9E3779B185EBCA87)
P2 = uint64(0xC2B2AE3D27D4EB4F)
P3 = uint64(0x165667B19E3779F9)
P4 = uint64(0x85EBCA77C2B2AE63)
P5 = uint64(0x27D4EB2F165667C5)


@inlined
def _round(state: uint64, word: uint64) -> uint64:
    return rotated(state + word * P2, 31) * P1


@inlined
def xxh64(data: np.ndarray, start: int, stop: int) -> uint64:
    """XXH64, with seed 0, of the bytes `data[start:stop]`."""
    at, h = start, P5
    if stop - start >= 32:
        a, b, c, d = P1 + P2, P2, uint64(0), uint64(0) - P1
        while stop - at >= 32:
            a, b = _round(a, word_at(data, at, 8)), _round(b, word_at(data, at + 8, 8))
            c, d = _round(c, word_at(data, at + 16, 8)), _round(d, word_at(data, at + 24, 8))
            at += 32
        h = rotated(a, 1) + rotated(b, 7) + rotated(c, 12) + rotated(d, 18)
        for lane in (a, b, c, d):
            h = (h ^ _round(uint64(0), lane)) * P1 + P4
    h += uint64(stop - start)
    while stop - at >= 8:
        h = rotated(h ^ _round(uint64(0), word_at(data, at, 8)), 27) * P1 + P4
        at += 8
    if stop - at >= 4:
        h = rotated(h ^ (word_at(data, at, 4) * P1), 23) * P2 + P3
        at += 4
    for i in range(at, stop):
        h = rotated(h ^ (uint64(data[uint64(i)]) * P5), 11) * P1
    h = (h ^ (h >> uint64(33))) * P2
    h = (h ^ (h >> uint64(29))) * P3
    return h ^ (h >> uint64(32))


@inlined
def mix(key: int) -> uint64:
    """MurmurHash3's 64-bit finaliser: a bijection that spreads neighbouring keys apart."""
    h = uint64(key)
    h = (h ^ (h >> uint64(33))) * uint64(0xFF51AFD7ED558CCD)
    h = (h ^ (h >> uint64(33))) * uint64(0xC4CEB9FE1A85EC53)
    return h ^ (h >> uint64(33))


@compiled
def _hash_records(data: np.ndarray, size: int) -> np.ndarray:
    hashes = np.empty(len(data) // size, np.int64)
    for i in range(len(hashes)):
        hashes[i] = xxh64(data, i * size, (i + 1) * size)
    return hashes


def of_keys(keys: np.ndarray) -> np.ndarray:
    """The XXH64 of each key as a little-endian word."""
    return _hash_records(np.array(keys, "<i8").view(np.uint8), 8)


def cross_keys(keys: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """The XXH64 of each row's keys as little-endian words. A missing part is the hash of ''."""
    words = np.where(missing, uint64(0xEF46DB3751D8E999).view(np.int64), keys)
    return _hash_records(np.ascontiguousarray(words, "<i8").view(np.uint8).ravel(), 8 * len(keys.T))
