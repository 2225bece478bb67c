"""After changing a listed loop, write the list anew: `python -m tests._util.test_usual_loops`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numba.core.event
import pandas as pd
import pytest

from jctr._util import threads, usual_loops


def compiled_by_a_run(folder):
    """The lines of the list for the loops that a run on a plain log has to compile."""
    import jctr
    from tests import helpers

    class Listener(numba.core.event.Listener):
        def on_start(self, event):
            starts.append(time.thread_time())

        def on_end(self, event):
            seconds, function = time.thread_time() - starts.pop(), event.data["dispatcher"].py_func
            if not starts:
                found[f"{function.__module__}.{function.__name__} {tuple(event.data['args'])}"] = (
                    seconds
                )

    starts, found = [], {}
    pd.DataFrame(helpers.clicks(3000)).assign(tags=0.5).to_csv(folder / "a.csv", index=False)
    with numba.core.event.install_listener("numba:compile", Listener()):
        jctr.fit({"features": {"label": "click"}, "train": {"steps": 1}}, train=folder / "a.csv")
    return sorted(found, key=found.get, reverse=True)


@pytest.mark.slow
def test_other_processes_leave_a_plain_run_no_loop_to_compile(tmp_path, monkeypatch):
    from tests import helpers  # which makes the loops, whose cache folder must be set first

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    piped = {"stdout": subprocess.PIPE}
    job = helpers.python("-m", "tests._util.test_usual_loops", tmp_path, **piped)
    assert job.communicate()[0] == "[] []\n"


if __name__ == "__main__" and sys.argv[1:]:
    threads.cores = lambda: 3
    usual_loops._LEAST_CORES = 3
    usual_loops.wait()
    print(usual_loops.uncached(), compiled_by_a_run(Path(sys.argv[1])))
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        os.environ["NUMBA_CACHE_DIR"], usual_loops._LEAST_CORES = name, sys.maxsize
        numba.config.reload_config()
        usual_loops.LIST.write_text("\n".join(compiled_by_a_run(Path(name))) + "\n", "utf-8")
