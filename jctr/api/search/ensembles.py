"""Joins trained models that differ only in how they were trained."""

from collections.abc import Sequence

import numpy as np

from jctr.training import growth
from jctr.training.devices import generic
from jctr.training.state import Spec, State
from jctr.training.storage import snapshot
from jctr.training.storage.snapshot import Snapshot

_OF_A_MEMBER = "params", "average", "collections"


def joined(spec: Spec, members: Sequence[Snapshot]) -> tuple[Spec, State]:
    """A state of `spec`, which has room for them, that scores the mean of their logits."""
    if len(members) == 1:
        return snapshot.restore(spec, members[0], "The best trial")
    arrays = snapshot.take(spec, fresh := generic.init(spec, 0))
    growth.release(fresh)
    for path in (path for path in arrays if path[0] == "tables" and path[3] == "weights"):
        arrays[path] = np.hstack([member[path] for member in members])
    for at, member in enumerate(members):
        for path in (path for path in member if path[0] in _OF_A_MEMBER):
            depth = 2 if path[0] == "collections" else 1
            arrays[*path[:depth], f"member_{at}", *path[depth:]] = member[path]
    base, scale, shift = (
        np.array([member["calibration", name] for member in members])
        for name in ("base", "scale", "shift")
    )
    arrays["calibration", "base"] = np.array((scale * base + shift).mean(axis=0))
    arrays |= {(kind, "shares"): scale / len(members) for kind in _OF_A_MEMBER[:2]}
    arrays["step",] = members[0]["step",]
    return snapshot.restore(spec, arrays, "The ensemble")
