"""The configs that HugeCTR published, on generated data and on Criteo."""

import json
import re
from pathlib import Path

import pytest

import jctr
from jctr.cli import data_generator
from tests import helpers
from tests.helpers import DATA

pytestmark = pytest.mark.slow

FOLDER = DATA / "hugectr-configs"
_NOTES = (FOLDER / "SOURCE.md").read_text() if FOLDER.is_dir() else ""
PUBLISHED = re.findall(r"^\| (v\S+) \|(?:[^|]*\|){4} (\d+) \|(.*)\|$", _NOTES, re.MULTILINE)
GENERATE = {"Norm": "data 1000 1 1 192", "Parquet": "--files 1 --samples 192", "Raw": ""}


def scaled_down(tree):
    solver, data = tree["solver"], tree["layers"][0]
    solver.pop("num_epochs", None)
    solver |= {"max_iter": 3, "display": 1, "eval_interval": 2, "eval_batches": 1}
    solver |= {"batchsize": 64, "batchsize_eval": 64, "snapshot_prefix": "./"}
    data |= {"source": "train.txt", "eval_source": "val.txt"}
    if data.get("format") == "Raw":
        data |= {"num_samples": 192, "eval_num_samples": 64}
    for part in data, *(layer.get("sparse_embedding_hparam", {}) for layer in tree["layers"]):
        if "slot_size_array" in part:
            part["slot_size_array"] = [min(size, 50) for size in part["slot_size_array"]]
        for key in part.keys() & {"max_vocabulary_size_per_gpu", "vocabulary_size"}:
            part[key] = 2000
    return tree


@pytest.mark.parametrize(
    ("name", "floats", "remarks"),
    helpers.sampled(*PUBLISHED, usual=PUBLISHED[::3]),
    ids=[p[0] for p in PUBLISHED],
)
def test_each_trains_or_is_refused(quick_compiles, huge_ctr, name, floats, remarks):
    tree = scaled_down(json.loads((FOLDER / name).read_text()))
    if "invalid" in remarks:
        status, out, err = huge_ctr(tree)
        assert (status, out) == (255, "") and re.search(r"layer '\w+' reads \w+ \[\d+, \d+\]", err)
        return
    Path("job.json").write_text(json.dumps(tree))
    data_generator.main(["job.json", *GENERATE[tree["layers"][0].get("format", "Norm")].split()])
    status, out, err = huge_ctr(tree, "mesh.local=1", "output=false")
    assert status == 0, err
    assert "Iter: 2" in out and "Evaluation, A" in out
    assert Path("_dense_3.model").stat().st_size == 4 * int(floats)


@pytest.mark.parametrize("name", helpers.sampled("dcn", "deepfm", "wdl", usual=["deepfm"]))
def test_one_epoch_of_criteo(huge_ctr, command, real_data, name):
    logs = [real_data / "criteo" / f"{split}.tsv.gz" for split in ("train", "valid")]
    assert command("convert", *logs, "--output", "norm", *["--crosses"] * (name == "wdl"))[0] == 0
    changes = {
        "layers.0.source": "norm/train/_file_list.txt",
        "layers.0.eval_source": "norm/valid/_file_list.txt",
        "solver.batchsize": 512,
        "solver.max_iter": 193,
    }
    tree = json.loads((FOLDER / "v2.2" / f"{name}.json").read_text())
    for layer in tree["layers"]:
        # `global_update` passes over the whole table at every step, and the sample fills little.
        if table := layer.get("sparse_embedding_hparam"):
            table["max_vocabulary_size_per_gpu"] = 100_000
    assert huge_ctr(tree, "mesh.local=1", "output=run", changes=changes)[0] == 0
    valid = jctr.load("run").evaluate("norm/valid/_file_list.txt")
    print("AUC", name, valid["auc"])
    assert valid["rows"] == 12_328 and valid["auc"] > 0.73
