"""Measures what a process keeps after each of many fits, each with another vocabulary.

python benchmarks/many_fits.py [--fits N] [KEY=VALUE ...]
"""

import gc
from pathlib import Path

import numpy as np
import results

import jctr
from jctr.api.config_files import parse_overrides


def main() -> None:
    parser = results.parser(__doc__)
    parser.add_argument("--fits", type=int, default=200)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    arguments, figures = parser.parse_args(), results.Figures()
    config = {"features": {"label": "click"}, "train": {"epochs": 2}}
    for fit in range(1, arguments.fits + 1):
        rng = np.random.default_rng(fit)
        user, ad = (rng.integers(0, size, 10_000) for size in rng.integers(10, 2000, 2))
        rows = {"user_id": user, "ad_id": ad, "click": rng.random(10_000) < 0.1 + 0.2 * (ad % 2)}
        overrides = parse_overrides(arguments.overrides)
        jctr.fit(config, train=rows, overrides=overrides, verbose=False).evaluate(rows)
        if fit % max(arguments.fits // 4, 1) == 0:
            gc.collect()
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            mappings = Path("/proc/self/maps").read_text().count("\n")
            figures[str(fit)] = {"MiB": pages / 256, "Mappings": mappings}
    results.report("many_fits", "Fits", figures, record=arguments.record)


if __name__ == "__main__":
    main()
