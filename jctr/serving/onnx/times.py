"""Times, from counts since 1970 or from a date's digits. In float64, NaN stays NaN throughout."""

import re

import numpy as np
import pyarrow as pa

from jctr.data.io import cells
from jctr.data.io.cells import Column
from jctr.serving.onnx import graph as g
from jctr.serving.onnx.graph import Value

_SECOND, _MINUTE, _HOUR, _DAY = 1e6, 60e6, 3600e6, 86_400e6
_MONTHS = np.arange("1899-01", "2263-02", dtype="M8[M]").astype("M8[D]").astype(np.float64)
"""The day since 1970 on which each begins, from a year before the first time to after the last."""
_FIRST, _LAST = _MONTHS[[12, -13]] * _DAY
_THURSDAY = 3


def in_digits(rule: Column) -> bool:
    """Whether its times are written like 2024013109, and so come as those integers."""
    return bool(re.fullmatch(r"(?=.*[Yy])(%[YymdHMS])+", rule.format or ""))


def read(raw: Value, rule: Column) -> Value:
    """As `cells.times`: the rule's part of each time, or else its microseconds on the clock."""
    clock = _of_digits(raw, rule)[0] if in_digits(rule) else _of_counts(raw, rule.zone)
    clock = g.where(clock < _FIRST, _FIRST, g.where(clock > _LAST, _LAST, clock))
    days = _floor(clock, _DAY)
    month = g.search(days, [_MONTHS]) - 1
    return {
        None: clock,
        "place": _floor(clock, _SECOND),
        "minute": _remainder(_floor(clock, _MINUTE), 60),
        "hour": _remainder(_floor(clock, _HOUR), 24),
        "weekday": _remainder(days + _THURSDAY, 7),
        "day": days - g.take(_MONTHS, month, 0) + 1,
        "month": days * 0 + g.take(np.arange(len(_MONTHS)) % 12 + 1.0, month, 0),
    }[rule.part]


def unreadable(raw: Value, rule: Column) -> Value:
    """Which digits are no time. Those up to 0 stand for none, which isn't an error."""
    marked = g.among(raw, list(rule.sentinels.values())) | (raw <= 0)
    return ~(_of_digits(raw, rule)[1] | marked)


def _of_digits(digits: Value, rule: Column) -> tuple[Value, Value]:
    """The clock, and whether the digits are a time."""
    zero = digits * 0
    own = {"m": zero + 1, "d": zero + 1, "H": zero, "M": zero, "S": zero}
    for letter in (rule.format or "")[::-2]:
        size = 10_000 if letter == "Y" else 100
        own[letter], digits = _remainder(digits, size), _floor(digits, size)
    year = own["Y"] if "Y" in own else own["y"] + g.where(own["y"] < 69, zero + 2000, 1900)
    month = (g.clip(year, 1899, 2262) - 1899) * 12 + g.clip(own["m"], 1, 12) - 1
    month = g.cast(g.where(month > 0, month, 0), np.int64)
    days = g.take(_MONTHS, month, 0) + own["d"] - 1
    valid = g.equal(digits, 0) & (own["d"] >= 1) & (days < g.take(_MONTHS, month + 1, 0))
    valid &= (own["m"] >= 1) & (own["m"] <= 12) & (own["H"] < 24)
    valid &= (own["M"] < 60) & (own["S"] < 60)
    return days * _DAY + own["H"] * _HOUR + own["M"] * _MINUTE + own["S"] * _SECOND, valid


def _of_counts(counts: Value, zone: str) -> Value:
    """A count's size says whether it is of seconds or of some thousandths."""
    units = g.take(np.array([1e6, 1e3, 1, 1e-3]), g.search(abs(counts), [[1e11, 1e14, 1e17]]), 0)
    instants = g.apply("Round", counts * units)
    if zone == "UTC":
        return instants
    changes, offsets = _offsets(zone)
    return instants + g.take(offsets, g.search(instants, [changes]), 0)


def _offsets(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """When a zone's clocks change, and its offset before the first time and after each.

    They are found by asking the reader, so as to agree with it whatever its database of zones.
    """

    def at(instants: np.ndarray) -> np.ndarray:
        stamps = pa.array(instants.astype(np.int64), pa.timestamp("us", "UTC"))
        return cells.times(stamps, Column(type="time", zone=zone)) - instants

    days = np.arange(_FIRST + _DAY, _LAST, _DAY)
    changed = np.diff(daily := at(days)) != 0
    before, after = days[:-1][changed], days[1:][changed]
    while (after - before > _SECOND).any():
        middle = before + np.ceil((after - before) / 2 / _SECOND) * _SECOND
        early = at(middle) == daily[:-1][changed]
        before, after = np.where(early, middle, before), np.where(early, after, middle)
    return after, np.append(daily[0], at(after))


def _floor(x: Value, unit: float) -> Value:
    return g.apply("Floor", x / unit)


def _remainder(x: Value, unit: float) -> Value:
    return x - _floor(x, unit) * unit
