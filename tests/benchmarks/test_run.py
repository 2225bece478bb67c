import importlib.util
import json
from pathlib import Path

import pytest

from tests import helpers

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "run.py"


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="the baselines need PyTorch")
@pytest.mark.parametrize(
    ("workload", "absent"),
    helpers.sampled(
        ("dlrm", []),
        USUAL := ("deepfm", []),
        ("dcnv2", ["jctr_from_file"]),
        usual=[USUAL],
    ),
)
def test_every_baseline_has_the_loss_of_jctr_and_is_timed(tmp_path, workload, absent):
    assert helpers.python(SCRIPT, workload, "--tiny", "--json", tmp_path / "out.json").wait() == 0
    times = json.loads((tmp_path / "out.json").read_text())[workload]
    contenders = "jctr", "jctr_from_file", "torch_tuned", "torch_eager", "xla"
    assert all(times.get(name) for name in ("jctr_dynamic", "huge_ctr")) == (workload == "dlrm")
    assert [name for name in contenders if not times.get(name)] == absent


@pytest.mark.exhaustive
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="the baseline needs PyTorch")
def test_the_whole_job_runs_in_every_form_and_each_learns(tmp_path):
    assert helpers.python(SCRIPT, "job", "--tiny", "--json", tmp_path / "out.json").wait() == 0
    found = json.loads((tmp_path / "out.json").read_text())["job"]
    assert found.pop("`predict`")["In all"] > 0
    assert len(found) == 6 and all(row["Test AUC"] > 0.55 for row in found.values())
