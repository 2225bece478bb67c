"""Where the GPU's time goes."""

import collections
import contextlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax


@contextlib.contextmanager
def kernel_times() -> Iterator[collections.Counter[str]]:
    """Milliseconds by kernel, filled in when the block ends. Kernels may overlap."""
    spent: collections.Counter[str] = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            yield spent
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    for plane in (plane for plane in profile.planes if "GPU" in plane.name):
        for line in (line for line in plane.lines if "Stream" in line.name):
            for event in line.events:
                spent[event.name[:70]] += event.duration_ns / 1e6


def show(spent: collections.Counter[str], calls: int) -> None:
    for name, time in [*spent.most_common(30), (f"all {len(spent)} kernels", spent.total())]:
        print(f"{time / calls:8.3f} ms  {name}", file=sys.stderr)
