"""Times the exact AUC, and all of `evaluate`'s metrics, over as many scores as MLPerf's test day.

python benchmarks/auc.py [--rows N]
"""

import argparse
import timeit
from functools import partial

import numpy as np

from jctr.data import threads
from jctr.training import metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=89_000_000)
    rows, rng = parser.parse_args().rows, np.random.default_rng(0)
    logits = rng.standard_normal(rows, np.float32) - 4
    labels = (rng.random(rows, np.float32) * (1 + np.exp(-logits)) < 1).astype(np.float32)
    weights = metrics.counted(labels, np.ones(rows, np.float32))
    for name, metric in ("AUC", metrics.auc), ("all metrics", metrics.summarise):
        seconds = min(timeit.repeat(partial(metric, logits, labels, weights), number=1, repeat=3))
        print(f"{name}: {seconds:.2f} s for {rows:,} scores on {threads.cores()} cores")


if __name__ == "__main__":
    main()
