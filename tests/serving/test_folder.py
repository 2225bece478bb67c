import dataclasses
import errno
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import jctr
from jctr.checkpoint import storage
from jctr.serving import folder as export_folder
from jctr.training.devices import memory
from jctr.training.storage import snapshot
from tests import helpers
from tests.serving import cases

KINDS = "weights", "scales"


def listing(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def edit_manifest(folder, **changes):
    path = folder / "jctr_export.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_it_holds_weights_and_vocabularies_and_nothing_of_training(run, exported):
    arrays = storage.read_arrays(exported / "arrays" / "0", lambda _: True)
    stored = sum(array.size for path, array in arrays.items() if path[0] != "vocabularies")
    dense = (4 * 3 + 1) * 8 + 8 + 8 + 1 + 1  # the hidden layer, the logit, the linear term
    calibration = 4
    assert stored == dense + calibration + sum(
        table.rows for table in run._encoding.schema.tables
    ) * (4 + 1)
    assert {path[0] for path in arrays} == {"weights", "tables", "vocabularies"}
    for place in run.folder, exported.parent, Path(jctr.__file__).parent:
        assert not [name for name, data in listing(exported).items() if bytes(place) in data]


def test_a_newer_version_is_refused_by_name(copy):
    edit_manifest(copy, format_version=3, something_new=True)
    with pytest.raises(jctr.Error, match="format version 3, and this jctr reads versions 1 to 2"):
        jctr.load(copy)


def change_a_row(folder):
    file = folder / "arrays" / "0" / "rows.0"
    file.write_bytes(bytes(4) + file.read_bytes()[4:])


def change_a_weight(folder):
    arrays = snapshot.copied(storage.read_arrays(folder / "arrays" / "0", lambda _: True))
    arrays["weights", "params/logit/bias"] = arrays["weights", "params/logit/bias"] + 1
    shutil.rmtree(folder / "arrays")
    storage.save(folder / "arrays" / "0", arrays, {})


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda folder: (folder / "program.jaxexport").write_bytes(b"cut"), "program.jaxexport"),
        (lambda folder: (folder / "program.jaxexport").unlink(), "program.jaxexport"),
        (lambda folder: shutil.rmtree(folder / "arrays"), "arrays"),
        (change_a_weight, "logit/bias"),
        (change_a_row, "the chunk of tables/embedding/user/weights"),
        (lambda folder: edit_manifest(folder, stacks=[]), "stacks"),
        (lambda folder: (folder / "jctr_export.json").write_text("{"), "jctr_export.json"),
        (lambda folder: edit_manifest(folder, encoding=3), "encoding"),
    ],
)
def test_damage_is_named(copy, damage, named):
    damage(copy)
    with pytest.raises(jctr.Error, match=f"The export .*model is damaged: .*{named}"):
        jctr.load(copy)


def test_only_an_export_or_an_empty_folder_is_replaced(run, copy, tmp_path):
    (tmp_path / "mine" / "arrays").mkdir(parents=True)
    (tmp_path / "file").write_text("mine")
    (copy / "notes.txt").write_text("mine")
    before = listing(tmp_path), listing(run.folder)
    for place, message in [
        (tmp_path / "mine", "holds 'arrays'"),
        (tmp_path / "file", "is a file"),
        (copy, r"holds 'notes\.txt'"),
        (run.folder, "holds 'checkpoints'"),
    ]:
        with pytest.raises(jctr.Error, match=message):
            run.export(place)
    assert (listing(tmp_path), listing(run.folder)) == before


@pytest.mark.parametrize("saved_model", [False, True])
def test_a_users_assets_are_not_taken_for_a_saved_models(run, copy, saved_model):
    (copy / "assets").mkdir()
    (copy / "assets" / "notes.txt").write_text("mine")
    if saved_model:
        (copy / "saved_model.pb").touch()
    with pytest.raises(jctr.Error, match="holds 'assets"):
        run.export(copy)


def test_an_export_is_not_trained_into(copy):
    with pytest.raises(jctr.Error, match="which is an export"):
        jctr.fit(helpers.config(output=copy), train=helpers.clicks())


def test_an_export_is_replaced_whole_or_left_as_it_was(run, copy, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (copy / "saved_model.pb").write_text("of the export before")
    before = listing(tmp_path)
    with monkeypatch.context() as patched, pytest.raises(jctr.Error, match="No space left"):
        patched.setattr(Path, "write_bytes", full_disk)
        run.export(copy)
    assert listing(tmp_path) == before

    run.export(copy)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert not (copy / "saved_model.pb").exists()
    assert jctr.load(copy).model == "deepfm"


def test_a_program_that_this_jax_cannot_parse_is_made_anew_if_its_model_is_built_in(run, copy):
    contents = export_folder.read(copy)
    exported = jax.export.deserialize(bytearray(contents.program))
    later = exported.mlir_module_serialized.replace(b"dot_general_v2", b"dot_general_v9")
    assert later != exported.mlir_module_serialized
    program = dataclasses.replace(exported, mlir_module_serialized=later).serialize()
    (folder := copy.with_name("later")).mkdir()
    export_folder.write(folder, contents._replace(program=bytes(program)))
    rows = cases.new_rows(50)
    np.testing.assert_allclose(jctr.load(folder).predict(rows), run.predict(rows), atol=1e-6)

    edit_manifest(folder, config=contents.manifest.config | {"model": "tests.serving.cases:Own"})
    with pytest.raises(jctr.Error, match="no built-in one"):
        jctr.load(folder)
    edit_manifest(folder, jax_version="9.9", config=None)
    with pytest.raises(jctr.Error, match=f"with jax 9.9, and jax {jax.__version__} can't"):
        jctr.load(folder)


def test_tables_that_exceed_the_device_are_scored_from_their_file(run, copy, monkeypatch):
    monkeypatch.setattr(memory, "free", lambda _: 100)
    mapped, rows = jctr.load(copy), cases.new_rows(200)
    before = mapped.predict(rows)
    np.testing.assert_allclose(before, run.predict(rows), atol=1e-6)
    with (copy / "arrays" / "0" / "rows.0").open("r+b") as file:
        file.write(bytes(100))
    assert (mapped.predict(rows) != before).any()
    with pytest.raises(jctr.Error, match="damaged: the chunk"):
        jctr.load(copy)


def test_int8_tables_are_smaller_and_score_nearly_alike(run, exported, tmp_path):
    small, rows = run.export(tmp_path, quantize="int8"), cases.new_rows(200)
    tables = [export_folder.read(folder).tables for folder in (exported, small)]
    values, scales = (np.asarray(tables[1]["tables", "embedding", "user", n]) for n in KINDS)
    want = np.asarray(tables[0]["tables", "embedding", "user", "weights"])
    assert values.dtype == np.int8
    assert (np.abs(values * scales - want) <= np.abs(want).max(axis=1, keepdims=True) / 250).all()
    assert 0 < np.abs(jctr.load(small).predict(rows) - run.predict(rows)).max() < 0.005
