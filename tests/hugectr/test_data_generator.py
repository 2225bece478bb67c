import json
from pathlib import Path

import numpy as np
import pytest

from jctr._util import overrides
from jctr.cli.data_generator import main
from jctr.data.io.source import Source
from jctr.hugectr.parsing import load
from tests.data.io.hugectr.hugectr_bytes import parse_norm, read_back
from tests.hugectr.configs import small

SIZES = {"layers.0.slot_size_array": [5, 2, 9, 3]}
RAW = {"layers.0.format": "Raw", "layers.0.num_samples": 500, "layers.0.eval_num_samples": 7}


@pytest.fixture
def generate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(arguments, changes=None):
        tree = small()
        for key, value in (changes or {}).items():
            overrides.apply(tree, key, value)
        Path("a.json").write_text(json.dumps(tree))
        main(["a.json", *arguments.split()])
        data = load("a.json").config.data_config()
        return [Source.open(getattr(data, s), s, data, "label").rows for s in ("train", "valid")]

    return run


@pytest.mark.parametrize(
    ("counts", "check", "key_type"),
    [("2 300", "Sum", "I32"), ("--files 2 --samples 300", "None", "I64")],
)
def test_norm(generate, counts, check, key_type):
    changes = {"layers.0.check": check, "solver.input_key_type": key_type}
    assert generate(f"out 22 3 {counts}", changes) == [600, 600]
    assert Path("val.txt").read_text() == "2\nout/val/gen_0.data\nout/val/gen_1.data\n"
    assert len({path.read_bytes() for path in Path("out").glob("*/*.data")}) == 4
    labels, dense, slots = zip(
        *parse_norm(Path("out/train/gen_1.data").read_bytes(), key_type), strict=True
    )
    floats = np.hstack([labels, dense])
    assert floats.min() >= 0 and floats.max() < 1 and len(np.unique(labels)) > 290
    for at, column in enumerate(zip(*slots, strict=True)):
        assert set(map(len, column)) == {1, 2, 3}
        assert {key for keys in column for key in keys} == set(range(at, 22, 4))


def test_shorter_tails_repeat_keys_more(generate):
    def distinct(option):
        generate(f"out 1000000 1 1 2000 {option}")
        Path("train.txt").unlink()
        return len({s[2][0][0] for s in parse_norm(Path("out/train/gen_0.data").read_bytes())})

    tails = [distinct(f"--long-tail {tail}") for tail in ("long", "medium", "short")]
    assert distinct("") > tails[0] > tails[1] > tails[2]


def test_a_set_whose_list_exists_is_left_alone(generate):
    generate("out 22 1 1 5")
    Path("val.txt").unlink()
    assert generate("out 22 1 1 9") == [5, 9]


@pytest.mark.parametrize("floats", [False, True])
def test_raw(generate, floats):
    assert generate("", RAW | SIZES | {"layers.0.float_label_dense": floats}) == [500, 7]
    words = np.fromfile("train.txt", "<i4").reshape(500, 7)
    values = words[:, :3].view("<f4") if floats else words[:, :3]
    assert values.tolist() == [[row % 2, 0, 1] for row in range(500)]
    assert [set(keys) for keys in words[:, 3:].T] == [set(range(n)) for n in (5, 2, 9, 3)]


def test_parquet(generate):
    assert generate("--files 2 --samples 99", SIZES | {"layers.0.format": "Parquet"}) == [198, 198]
    keys = np.array([slots for _, _, slots in read_back("train.txt")])
    assert keys.max(axis=0).ravel().tolist() == [4, 1, 8, 2]


@pytest.mark.parametrize(
    ("arguments", "changes", "problem"),
    [
        ("", {}, "give data_folder, vocabulary_size and max_nnz"),
        ("out 22 4", {}, "max_feature_num_per_sample of 9"),
        ("out 3 1", {}, "vocabulary_size is 3"),
        ("out 0 1", {}, "invalid positive value: '0'"),
        ("out 22 1 --long-tail tall", {}, "invalid choice"),
        ("", RAW, "needs a slot_size_array"),
        ("", RAW | SIZES | {"layers.0.eval_source": "a.json"}, "a.json already exists"),
    ],
)
def test_a_mistake_exits_with_255_and_writes_nothing(generate, capsys, arguments, changes, problem):
    with pytest.raises(SystemExit, match="255"):
        generate(arguments, changes)
    assert problem in capsys.readouterr().err
    assert list(Path().iterdir()) == [Path("a.json")]
