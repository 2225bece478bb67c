"""As a script, checks the README's examples on the jctr that this Python has installed."""

import csv
import re
import sys
import tempfile
from importlib import metadata, util
from pathlib import Path

import examples

if __name__ == "__main__":
    assert Path(util.find_spec("jctr").origin).is_relative_to(sys.prefix)
    assert Path(sys.executable).with_name("jctr").exists()
    with tempfile.TemporaryDirectory() as work:
        printed = examples.run(examples.ROOT / "README.md", work, checkout=False)
        test, scores = (
            list(csv.DictReader(Path(work, name).read_text().splitlines()))
            for name in ("test.csv", "scores.csv")
        )
    assert float(printed.split()[0]) > 0.9, printed
    assert float(re.search(r"^AUC (\S+)", printed, re.MULTILINE)[1]) > 0.65, printed
    assert len(scores) == len(test)
    assert all(0 <= float(row["probability"]) <= 1 for row in scores)
    print(f"The README runs on Python {sys.version.split()[0]} and jax {metadata.version('jax')}.")
