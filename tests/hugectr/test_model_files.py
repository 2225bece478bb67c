import json
import re
import struct

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jctr.hugectr import dense_file, sparse_file
from jctr.hugectr.parsing import load
from jctr.hugectr.sparse_file import RecordLayout, Records
from tests.data.helpers import refusal
from tests.hugectr.configs import small
from tests.models.graph.reference import features_of

GRAPH = load(small()).config.graph()
SHAPES = GRAPH.check(8)
FLOATS = (8 * 3 + 3) + 2 * 3 + 4 * 3 + 2 * 4 + (3 + 1)


@pytest.fixture
def variables():
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda like: rng.random(like.shape, np.float32), SHAPES)


def test_names():
    assert str(dense_file.name("out/", 1000)) == "out/_dense_1000.model"
    assert str(sparse_file.name("out/wdl", 1, 1000)) == "out/wdl1_sparse_1000.model"


def test_a_dense_file_is_read_in_layer_order_and_written_back_exactly(tmp_path):
    weights = np.random.default_rng(0).normal(size=FLOATS).astype(np.float32)
    (path := tmp_path / "a.model").write_bytes(struct.pack(f"<{FLOATS}f", *weights))
    statistics = {"type": "BatchNorm", "mean": [0.5, -1, 2], "var": [1, 4, 0.25]}
    (tmp_path / "a.model.ntp.json").write_text(json.dumps({"layers": [statistics]}))
    rng = np.random.default_rng(1)
    dense, wide, deep = (rng.normal(size=shape) for shape in [(8, 2), (8, 1, 1), (8, 3, 2)])

    loaded = dense_file.read(path, GRAPH, SHAPES)
    got = GRAPH.apply(loaded, features_of(GRAPH, dense, wide, deep), train=False)

    w, c, gamma, beta, w0, c0, w1, c1, _, last, bias = np.split(
        weights.astype(float), np.cumsum([24, 3, 3, 3, 3, 3, 3, 3, 8, 3])
    )
    x = np.hstack([deep.reshape(8, 6), dense]) @ w.reshape(8, 3) + c
    x0 = gamma * (x - statistics["mean"]) / np.sqrt(np.add(statistics["var"], 1e-5)) + beta
    x1 = x0 * (x0 @ w0)[:, None] + c0 + x0
    x2 = x0 * (x1 @ w1)[:, None] + c1 + x1
    np.testing.assert_allclose(got, x2 @ last + bias + wide[:, 0, 0], rtol=1e-4)
    dense_file.write(back := tmp_path / "b.model", GRAPH, jax.tree.map(jnp.asarray, loaded))
    assert back.read_bytes() == path.read_bytes()
    text = (tmp_path / "b.model.ntp.json").read_text()
    assert json.loads(text) == {"layers": [statistics]} and "[0.500000, -1.000000, " in text


def test_without_the_side_file_only_weights_are_read(tmp_path, variables):
    dense_file.write(path := tmp_path / "a.model", GRAPH, variables)
    dense_file.statistics_name(path).unlink()
    np.testing.assert_equal(dense_file.read(path, GRAPH, SHAPES), {"params": variables["params"]})


def test_bad_dense_files(tmp_path, variables):
    path = tmp_path / "a.model"
    assert "No such file" in refusal(dense_file.read, path, GRAPH, SHAPES)
    dense_file.write(path, GRAPH, variables)
    for text, problem in ('{"layers": []}', "need [[3], [3]]"), ("{", "can't be read"):
        dense_file.statistics_name(path).write_text(text)
        assert problem in refusal(dense_file.read, path, GRAPH, SHAPES)
    for size in 4 * FLOATS - 1, 4 * FLOATS + 4:
        path.write_bytes(bytes(size))
        message = refusal(dense_file.read, path, GRAPH, SHAPES)
        assert f"has {size} bytes, but this config's {FLOATS} dense weights take 228" in message


def test_published_configs_write_dense_files_of_the_listed_sizes(real_data, tmp_path):
    folder = real_data / "hugectr-configs"
    rows = re.findall(
        r"^\| (v\S+)(?: \| \S+){4} \| (\d+) \|(.*)", (folder / "SOURCE.md").read_text(), re.M
    )
    valid = {name: int(floats) for name, floats, notes in rows if "invalid" not in notes}
    assert len(valid) == 28
    for name, floats in valid.items():
        config, warnings = load(folder / name)
        graph = config.graph()
        zeros = jax.tree.map(
            lambda like: np.zeros(like.shape), graph.check(config.solver.batchsize)
        )
        dense_file.write(tmp_path / "a.model", graph, zeros)
        assert ((tmp_path / "a.model").stat().st_size, warnings) == (4 * floats, ()), name


def sparse_rows(layout):
    keys = [7, 2**32 - 2, 0] if layout.key_type == "I32" else [7, 2**40, -5]
    values = np.float32([[0.5, 1], [2, 3], [-4, 5]])
    return Records(np.array(keys), np.array([2, 0, 1]) if layout.slot_bytes else None, values)


@pytest.mark.parametrize(
    ("layout", "code"),
    [
        (RecordLayout("I32", 2), "I"),
        (RecordLayout("I64", 2), "q"),
        (RecordLayout("I32", 2, 4, 3), "II"),
        (RecordLayout("I32", 2, 8, 3), "IQ"),
        (RecordLayout("I64", 2, 8, 3), "qQ"),
    ],
)
def test_sparse_files_byte_for_byte(tmp_path, layout, code):
    rows, path = sparse_rows(layout), tmp_path / "a.model"
    chunks = [Records(*(x if x is None else x[part] for x in rows)) for part in ([0], [1, 2])]
    sparse_file.write(path, layout, chunks)
    records = zip(*(x for x in rows if x is not None), strict=True)
    assert path.read_bytes() == b"".join(
        struct.pack(f"<{code}2f", *r[:-1], *r[-1]) for r in records
    )
    np.testing.assert_equal(tuple(sparse_file.read(path, layout)), tuple(rows))


@pytest.mark.parametrize(("written", "expected"), [(4, 8), (8, 4)])
def test_the_size_of_slot_ids_is_told_even_if_the_file_size_fits_both(tmp_path, written, expected):
    rows = Records(np.arange(20) + 10, np.arange(20) % 3, np.ones((20, 2), np.float32))
    sparse_file.write(path := tmp_path / "a.model", RecordLayout("I32", 2, written, 3), [rows])
    assert path.stat().st_size % 80 == 0
    np.testing.assert_equal(
        tuple(sparse_file.read(path, RecordLayout("I32", 2, expected, 3))), tuple(rows)
    )


def test_the_layout_follows_the_release():
    def layouts(overrides):
        config = load(small(), overrides).config
        return [RecordLayout.of(config, embedding) for embedding in config.embeddings]

    assert layouts({}) == [RecordLayout("I32", 1), RecordLayout("I32", 2, 4, 3)]
    assert layouts({"optimizer.update_type": "Local"})[1] == RecordLayout("I32", 2, 8, 3)


def test_bad_sparse_files(tmp_path):
    layout, path = RecordLayout("I64", 2, 8, 3), tmp_path / "a.model"
    assert "No such file" in refusal(sparse_file.read, path, layout)
    rows = sparse_rows(layout)
    assert f"key {2**40} doesn't fit" in refusal(
        sparse_file.write, path, RecordLayout("I32", 2), [rows]
    )
    sparse_file.write(path, layout, [rows._replace(slots=np.array([0, 3, 1]))])
    assert "offset 32: the slot id is 3" in refusal(sparse_file.read, path, layout)
    message = refusal(sparse_file.read, path, layout._replace(dim=3))
    assert "72 bytes, which is not a whole number of 28-byte records" in message
    sparse_file.write(path, layout, [])
    assert sparse_file.read(path, layout).values.shape == (0, 2)
