"""`huge_ctr`, as a HugeCTR user's scripts see it."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import jctr
from jctr._util import overrides
from jctr.cli import data_generator
from jctr.cli.huge_ctr import main
from tests.data.io.hugectr import hugectr_bytes
from tests.hugectr.configs import layer, small

INFO = r"\[\d\dd\d\dh\d\dm\d\ds\]\[HUGECTR\]\[INFO\]: "
SOLVER = {
    "solver.gpu": [0],
    "solver.max_iter": 12,
    "solver.display": 5,
    "solver.snapshot": 10,
    "solver.eval_interval": 10,
    "solver.eval_batches": 11,
    "solver.batchsize_eval": 10,
    "solver.eval_metrics": ["AUC:0.99", "AverageLoss"],
}


def samples(count, seed):
    rng = np.random.default_rng(seed)
    return [
        (
            [float(rng.integers(2))],
            rng.random(2).astype("f4").tolist(),
            [(4 * rng.integers(0, 9, n) + slot + 2**31).tolist() for slot, n in enumerate(sizes)],
        )
        for sizes in ([1, rng.integers(3), 1, 1] for _ in range(count))
    ]


def write_data():
    sets = {"train": samples(96, 0), "val": samples(101, 1)}
    for name, rows in sets.items():
        Path(f"{name}.data").write_bytes(hugectr_bytes.norm(rows))
        Path(f"{name}.txt").write_text(f"1\n{name}.data\n")
    return sets


def test_it_trains_logs_saves_and_loads_as_hugectr_does(huge_ctr):
    sets = write_data()
    status, out, err = huge_ctr(small() | {"extra": 1}, "output=run", changes=SOLVER)
    assert status == 0 and "extra is unknown, and ignored" in err
    stamp, number = r"\[[\d.]+, ", r"\d+\.\d{6}"
    wanted = [
        *(
            r"\[0, init_start, \]",
            r"HugeCTR Version: 2\.2",
            r"Config file: job\.json",
            "Device 0: cpu",
        ),
        *(rf"{stamp}init_end, \]", rf"{stamp}run_start, \]", "HugeCTR training start:"),
        rf"{stamp}train_epoch_start, 0, \]",
        *(
            rf"{INFO}Iter: {i} Time\(5 iters\): {number}s Loss: {number} lr:0\.010000"
            for i in (5, 10)
        ),
        *(rf"{stamp}eval_start, 0\.833333, \]", rf"{INFO}Evaluation, AUC: {number}"),
        rf"{stamp}eval_accuracy, [\d.]+, 0\.833333, 10, \]",
        *(rf"{INFO}Evaluation, AverageLoss: {number}", rf"{INFO}Eval Time for 11 iters: {number}s"),
        *(
            rf"{stamp}eval_stop, 0\.833333, \]",
            rf"{stamp}train_epoch_end, 1, \]",
            rf"{stamp}run_stop, \]",
        ),
    ]
    assert re.fullmatch("\n".join(wanted) + "\n", out), out
    names = "_dense_{}.model", "_dense_{}.model.ntp.json", "0_sparse_{}.model", "1_sparse_{}.model"
    assert {p.name for p in Path().glob("*.model*")} == {
        n.format(i) for n in names for i in (10, 12)
    }
    records = np.fromfile("1_sparse_12.model", [("key", "<u4"), ("slot", "<u4"), ("row", "<f4", 2)])
    seen = {key for *_, slots in sets["train"] for keys in slots[1:] for key in keys}
    assert records["key"].tolist() == sorted(seen)
    np.testing.assert_array_equal(records["slot"], records["key"] % 4 - 1)

    # Iteration 10's files, loaded again, give its evaluation: each of the 101 rows once.
    files = {
        "solver.dense_model_file": "_dense_10.model",
        "solver.sparse_model_file": ["0_sparse_10.model", "1_sparse_10.model"],
        "solver.snapshot_prefix": "again/",
        "solver.max_iter": 1,
        "optimizer.adam_hparam.learning_rate": 0,
        "layers.norm.bn_param.factor": 0,
    }
    status, again, _ = huge_ctr(small(), "output=loaded", changes=SOLVER | files)
    assert status == 0 and "Loading sparse model: 1_sparse_10.model" in again
    for name in names:
        assert Path("again", name.format(1)).read_bytes() == Path(name.format(10)).read_bytes()
    labels, scores = [row[0][0] for row in sets["val"]], jctr.load("loaded").predict("val.txt")
    auc, loss = map(float, re.findall(r"Evaluation, \w+: (.*)", out))
    assert auc == pytest.approx(metrics.roc_auc_score(labels, scores), abs=1e-6)
    assert loss == pytest.approx(metrics.log_loss(labels, scores), abs=1e-5)


@pytest.mark.slow
def test_it_stops_at_the_auc_threshold_on_the_devices_that_there_are(huge_ctr):
    write_data()
    changes = {"solver.gpu": [list(range(8))] * 2, "solver.eval_metrics": ["AUC:0.1"]}
    status, out, err = huge_ctr(small(), "solver.max_iter=1000", changes=SOLVER | changes)
    assert status == 0 and "is for 16 GPUs. It runs on the 8 cpu here" in err
    assert (
        ", train_samples, 88, ]\nHit target accuracy AUC 0.1 at epoch 0.01 with batchsize: 8" in out
    )
    assert "Iter: 15" not in out and len(list(Path("runs").glob("*/checkpoints/11"))) == 1


def test_a_full_table_stops_it_at_once(huge_ctr):
    write_data()
    room = {"layers.deep.sparse_embedding_hparam.max_vocabulary_size_per_gpu": 5}
    status, _, err = huge_ctr(small(), "output=false", changes=SOLVER | room)
    assert status == 255 and err.endswith("Terminated with error\n")
    assert "'deep' is full at step 1" in err and not list(Path().glob("*.model"))


def test_version_help_and_bad_arguments(capsys):
    for arguments, status in [(["--version"], 0), (["--help"], 0), ([], 255), (["--train"], 255)]:
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        assert stop.value.code == status
    assert capsys.readouterr().out.startswith("HugeCTR Version: 2.2\nusage: huge_ctr --train")


def test_jctr_train_takes_the_same_file_and_exits_with_2(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job.json").write_text(json.dumps(small()))
    status, _, err = command("train", "job.json", "layers.flat.leading_dim=2")
    assert status == 2 and "Concat layer 'joined' reads flat [24, 2]" in err
    assert not Path("runs").exists()


@pytest.mark.slow
def test_several_labels_a_shared_input_and_raw_slots_of_stated_sizes(huge_ctr):
    tree, sizes = small(), [5, 2, 9, 3]
    data, wide, deep = tree["layers"][:3]
    data |= {"format": "Raw", "num_samples": 64, "eval_num_samples": 16, "slot_size_array": sizes}
    data["label"]["label_dim"], data["sparse"] = 2, [data["sparse"][1] | {"slot_num": 4}]
    deep["sparse_embedding_hparam"]["slot_size_array"] = sizes
    tree["layers"] = [
        *(data, wide | {"bottom": "b"}, deep),
        *(layer("Reshape", "wide", "linear"), layer("Reshape", "deep", "flat")),
        layer("Concat", ["flat", "linear", "dense"], "joined"),
        layer("InnerProduct", "joined", "fc", fc_param={"num_output": 2}),
        layer("MultiCrossEntropyLoss", ["fc", "label"], "loss", target_weight=[1, 3]),
    ]
    for key, value in SOLVER.items():
        overrides.apply(tree, key, value)
    Path("job.json").write_text(json.dumps(tree))
    data_generator.main(["job.json"])
    assert huge_ctr(tree, "output=run")[0] == 0
    records = np.fromfile("1_sparse_12.model", [("key", "<u4"), ("slot", "<u4"), ("row", "<f4", 2)])
    assert records["key"].tolist() == list(range(19))
    assert records["slot"].tolist() == np.repeat(range(4), sizes).tolist()
    files = {
        "solver.dense_model_file": "_dense_12.model",
        "solver.sparse_model_file": ["0_sparse_12.model", "1_sparse_12.model"],
        "optimizer.adam_hparam.learning_rate": 0,
        "solver.snapshot_prefix": "again_",
    }
    assert huge_ctr(tree, "output=loaded", changes=files)[0] == 0
    np.testing.assert_array_equal(*(jctr.load(run).predict("val.txt") for run in ("run", "loaded")))


def test_validation_mode_sums_up_each_interval_and_a_hash_embedding_takes_any_key(huge_ctr):
    write_data()
    sizes = {"layers.deep.sparse_embedding_hparam.slot_size_array": [9, 9, 9]}
    changes = SOLVER | sizes | {"solver.eval_interval": 5, "solver.display": 1}
    status, out, _ = huge_ctr(small(), "train.mode=validation", "output=false", changes=changes)
    assert status == 0
    losses = [float(loss) for loss in re.findall(r"s Loss: (\S+)", out)]
    printed = [float(value) for value in re.findall(r"Evaluation, \w+: (\S+)", out)]
    first, second = (line.split() for line in out.splitlines() if line[0].isdigit())
    assert first[0] == "0"
    want = [5, np.mean(losses[5:10]), *printed[2:]]
    np.testing.assert_allclose(np.array(second, float), want, atol=1e-5)
