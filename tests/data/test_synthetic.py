import numpy as np
import pyarrow as pa
import pytest
from typer import Typer
from typer.testing import CliRunner

from jctr.cli.generate import generate
from jctr.data import synthetic
from jctr.data.config import Synthetic
from jctr.errors import Error
from tests.data.helpers import encode, identity, plain


def drawn(stream=0, **config):
    return pa.concat_tables(synthetic.chunks(Synthetic(**config), "y", stream=stream))


def run(*arguments):
    (app := Typer()).command()(generate)
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_clicks_follow_their_true_probabilities_and_ids_a_power_law():
    rows = drawn(rows=70_000, sizes=(1000, 50))
    truth, clicks = rows[synthetic.TRUTH].to_numpy(), rows["y"].to_numpy()
    for group in np.split(np.argsort(truth), 5):
        assert clicks[group].mean() == pytest.approx(truth[group].mean(), abs=0.015)
    counts = np.bincount(rows["C1"].to_numpy())
    assert (counts.sum(), len(counts)) == (70_000, 1000)
    assert np.sort(counts)[-10:].sum() > 70_000 / 4


def test_seeds_and_streams_draw_other_rows_of_one_population():
    shape = {"rows": 200, "dense": 0, "sizes": (2, 3)}
    first, *others = drawn(**shape), drawn(seed=1, **shape), drawn(stream=1, **shape)
    assert drawn(**shape) == first
    for other in others:
        assert other != first
        assert set(other[synthetic.TRUTH].to_pylist()) == set(first[synthetic.TRUTH].to_pylist())


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.parquet", "a.bin"])
def test_generate_writes_the_same_rows_in_every_format(tmp_path, name):
    result = run(tmp_path / name, "--rows=50", "--seed=2", "--dense=1", "--sizes=90, 7")
    assert result.exit_code == 0
    assert ("data.raw.dense=1 data.raw.slots=2" in result.stderr) == (name == "a.bin")
    features = {"dense": [plain("I1")], "categorical": [identity("C1"), identity("C2")]}
    label, config = "y" if name == "a.bin" else "label", {"raw": {"dense": 1, "slots": 2}}
    batch = encode(tmp_path / name, config=config, label=label, **features)
    want = np.stack(drawn(rows=50, seed=2, dense=1, sizes=(90, 7)).columns[:-1], axis=1)
    np.testing.assert_array_equal(np.column_stack([batch.labels, batch.dense, batch.keys]), want)


def test_generate_without_a_header_and_with_the_truth(tmp_path):
    run(tmp_path / "a.tsv", "--rows=3", "--no-header", "--truth")
    want = np.stack(drawn(rows=3).columns, axis=1)
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "a.tsv", delimiter="\t"), want)


@pytest.mark.parametrize(
    ("name", "option", "problem"),
    [
        ("a.csv", "--sizes=5,0", "--sizes is '5,0'"),
        ("a.bin", "--truth", "no room for --truth"),
        ("a.libsvm", "--rows=1", "doesn't write libsvm"),
        ("a.bin.gz", "--rows=1", "only text can be written as .gz"),
        ("old.csv", "--rows=1", "already exists"),
        ("old.csv/a.csv", "--rows=1", "can't be written"),
    ],
)
def test_generate_refuses_and_touches_nothing(write, name, option, problem):
    old = write("old.csv", "kept")
    error = run(old.parent / name, option).exception
    assert isinstance(error, Error)
    assert problem in str(error)
    assert (list(old.parent.iterdir()), old.read_text()) == ([old], "kept")
