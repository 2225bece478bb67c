import dataclasses
import errno
import json
import shutil
from pathlib import Path

import jax
import pytest

import jctr
from jctr.checkpoint import storage
from jctr.serving import folder as export_folder
from tests import helpers


def listing(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def edit_manifest(folder, **changes):
    path = folder / "jctr_export.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_it_holds_weights_and_vocabularies_and_nothing_of_training(run, exported):
    arrays = storage.read_arrays(exported / "arrays" / "0", lambda _: True)
    stored = sum(array.size for path, array in arrays.items() if path[0] == "weights")
    dense = (4 * 3 + 1) * 8 + 8 + 8 + 1 + 1  # the hidden layer, the logit, the linear term
    calibration = 4
    assert stored == dense + calibration + sum(
        table.rows for table in run._encoding.schema.tables
    ) * (4 + 1)
    assert {path[0] for path in arrays} == {"weights", "vocabularies"}
    for place in run.folder, exported.parent, Path(jctr.__file__).parent:
        assert not [name for name, data in listing(exported).items() if bytes(place) in data]


def test_a_newer_version_is_refused_by_name(copy):
    edit_manifest(copy, format_version=3, something_new=True)
    with pytest.raises(jctr.Error, match="format version 3, and this jctr reads versions 1 to 2"):
        jctr.load(copy)


def change_a_weight(folder):
    arrays = storage.read_arrays(folder / "arrays" / "0", lambda _: True)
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


def test_a_program_that_this_jax_cannot_parse_is_refused_at_once_with_both_versions(copy):
    contents = export_folder.read(copy)
    exported = jax.export.deserialize(bytearray(contents.program))
    later = exported.mlir_module_serialized.replace(b"dot_general_v2", b"dot_general_v9")
    assert later != exported.mlir_module_serialized
    program = dataclasses.replace(exported, mlir_module_serialized=later).serialize()
    shutil.rmtree(copy)
    copy.mkdir()
    export_folder.write(copy, contents._replace(program=bytes(program)))
    edit_manifest(copy, jax_version="9.9")
    with pytest.raises(jctr.Error, match=f"with jax 9.9, and jax {jax.__version__} can't"):
        jctr.load(copy)
