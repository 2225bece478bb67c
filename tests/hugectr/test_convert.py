import gzip
import json
import struct
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from jctr.cli import main
from jctr.data.io import lines
from tests.data.io.hugectr.hugectr_bytes import draw, norm, parse_norm, read_back


@pytest.fixture
def convert(tmp_path, monkeypatch, capsys):
    """Runs the command. Returns what it printed: the facts, or else the error."""
    monkeypatch.chdir(tmp_path)

    def run(arguments, status=0):
        with pytest.raises(SystemExit) as caught:
            main(["convert", *arguments.split()])
        printed = capsys.readouterr()
        assert caught.value.code == status, printed.err
        return printed.err if status else json.loads(printed.out)

    return run


@pytest.fixture
def log(tmp_path, monkeypatch):
    """The fields of a Criteo log, which is written as train.tsv and valid.tsv."""
    monkeypatch.setattr(lines, "CHUNK_BYTES", 12_000)
    rng = np.random.default_rng(0)
    numbers = np.array(["", "-3", "10", "2", "0", *map(str, range(100, 140))])
    words = np.array(["f0000000", "", "0a", "80000001", *(f"{n * 99991:08x}" for n in range(41))])
    picks = (rng.zipf(1.4, (160, 39)) - 1) % 45
    rows = np.hstack(
        [rng.choice(["0", "1"], (160, 1)), numbers[picks[:, :13]], words[picks[:, 13:]]]
    )
    rows[:, 5], rows[:, 20] = "7", "abcdef01"
    (tmp_path / "train.tsv").write_text("".join("\t".join(row) + "\n" for row in rows[:120]))
    (tmp_path / "valid.tsv").write_text("\n".join("\t".join(row) for row in rows[120:]))
    return rows.tolist()


def preprocessed(rows, *, normalize=True, crosses=False):
    """HugeCTR's preprocessing, a value at a time."""

    def ranked(values):
        order = {value: rank for rank, value in enumerate(sorted(set(values)), 1)}
        return [order[value] for value in values]

    clicks, *columns = zip(*rows, strict=True)
    for at, column in enumerate(columns):
        kind, token, seen = *((int, -(2**31)) if at < 13 else (str, "80000000")), Counter(column)
        columns[at] = ranked([kind(x) if x and seen[x] >= 6 else token for x in column])
    dense, keys = np.array(columns[:13]).T, columns[13:]
    if normalize:
        dense = (dense - 1) / np.maximum(dense.max(axis=0) - 1, 1)
    if crosses:
        keys += [ranked(list(zip(*keys[at : at + 2], strict=True))) for at in (0, 2)]
    keys = np.array(keys).T
    keys[:, 1:] += np.cumsum(keys.max(axis=0))[:-1]
    return [
        (
            [float(click)],
            np.float32(values).tolist(),
            [row[26:]] * crosses + [[k] for k in row[:26]],
        )
        for click, values, row in zip(clicks, dense, keys.tolist(), strict=True)
    ]


@pytest.mark.parametrize(
    ("options", "rules"),
    [("", {}), ("--crosses", {"crosses": True}), ("--no-normalize-dense", {"normalize": False})],
)
def test_a_criteo_log_gets_one_encoding_for_train_and_valid(convert, log, options, rules):
    facts = convert(f"train.tsv valid.tsv --output out --rows-per-file 60 {options}")
    want = preprocessed(log, **rules)
    count, *paths = Path(facts["source"]).read_text().splitlines()
    assert count == "2"  # and no empty file after them
    assert [Path(path).read_bytes() for path in paths] == [norm(want[:60]), norm(want[60:120])]
    assert read_back(facts["eval_source"]) == want[120:]
    assert (facts["num_samples"], facts["eval_num_samples"]) == (120, 40)
    assert facts["keys"] == max(key for _, _, slots in want for keys in slots for key in keys)


def test_a_criteo_log_as_raw_and_parquet(convert, log):
    convert("train.tsv --output a --to raw-float")
    want = preprocessed(log[:120])
    records = (struct.pack("<14f26i", *y, *x, *np.ravel(keys)) for y, x, keys in want)
    assert Path("a/train.bin").read_bytes() == b"".join(records)

    sizes = convert("train.tsv --output b --to raw --local-keys")["slot_size_array"]
    words = np.fromfile("b/train.bin", "<i4").reshape(120, 40)
    assert (words[:, 14:].max(axis=0) + 1).tolist() == sizes and not words[:, 14:].min(axis=0).any()
    assert words[:, 1:14].tolist() == [x for _, x, _ in preprocessed(log[:120], normalize=False)]

    facts = convert("train.tsv --output c --to parquet --crosses")
    assert read_back(facts["source"]) == preprocessed(log[:120], crosses=True)
    metadata = json.loads(Path("c/train/_metadata.json").read_text())
    assert metadata["file_stats"] == [{"file_name": "part_000000.parquet", "num_rows": 120}]
    assert metadata["cats"][0] == {"col_name": "C1", "index": 14}
    kinds = pq.read_schema("c/train/part_000000.parquet").types
    assert [str(kinds[at]) for at in (0, 13, 15)] == ["float", "float", "int64"]


def test_a_tour_of_the_formats_ends_with_the_same_bytes(convert):
    Path("a.data").write_bytes(data := norm(draw(50, labels=2), "None", "I64"))
    convert("a.data --output b --to parquet --rows-per-file 7")
    convert("b/train/_file_list.txt --output c --to raw-float")
    shape = "--from raw-float --labels 2 --dense 2 --slots 3"
    convert(f"c/train.bin --output d {shape} --check None --key-type I64")
    assert Path("d/train/part_000000.data").read_bytes() == data


def test_lists_and_wide_keys_survive_parquet(convert):
    Path("a.data").write_bytes(data := norm(draw(50, nnz=(0, 3), keys=(-9, 2**62)), "Sum", "I64"))
    convert("a.data --output b --to parquet --rows-per-file 7")
    convert("b/train/_file_list.txt --output c")
    assert Path("c/train/part_000000.data").read_bytes() == data


def test_integer_raw_as_the_model_sees_it(convert):
    Path("a.bin").write_bytes(struct.pack("<4i", 1, 9, 3, 4))
    convert("a.bin --output b --dense 1 --slots 2 --slot-sizes 10,5 --log-dense --key-type I32")
    got = parse_norm(Path("b/train/part_000000.data").read_bytes())
    assert got == [([1], [np.float32(np.log(10))], [[3], [14]])]


@pytest.mark.parametrize(
    ("samples", "options", "problem"),
    [
        (draw(9, nnz=(2, 2)), "--to raw-float", "sample 1 has 2 keys in slot 1"),
        (draw(9), "--to raw", "isn't int32. Write Raw with floats"),
        (draw(9, keys=(2**32, 2**32 + 1)), "--key-type I32", f"the key {2**32} isn't uint32"),
        (draw(9), "--crosses", "only to a Criteo log"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_and_leaves_nothing(
    convert, samples, options, problem
):
    Path("a.data").write_bytes(norm(samples, "Sum", "I64"))
    assert problem in convert(f"a.data --output out {options}", status=2)
    assert list(Path().iterdir()) == [Path("a.data")]


def test_bad_logs_and_outputs(convert, log):
    for column, value in (2, "0.5"), (14, "not a hex id"), (0, "2"):
        bad = [*log[1][:column], value, *log[1][column + 1 :]]
        Path("bad.tsv").write_text("\t".join(log[0]) + "\n" + "\t".join(bad))
        message = convert("bad.tsv --output out", status=2)
        assert "bad.tsv, line 2, column" in message and repr(value) in message
    assert "already exists" in convert("train.tsv --output valid.tsv", status=2)


@pytest.mark.slow
def test_the_real_criteo_log(convert, real_data):
    paths = [real_data / "criteo" / f"{split}.tsv.gz" for split in ("valid", "test")]
    text = b"".join(gzip.decompress(path.read_bytes()) for path in paths).decode()
    facts = convert(f"{paths[0]} {paths[1]} --output out --crosses")
    want = preprocessed([line.split("\t") for line in text.splitlines()], crosses=True)
    assert read_back([facts["source"], facts["eval_source"]]) == want
