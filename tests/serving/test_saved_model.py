import importlib.util
import sys

import numpy as np
import pytest

import jctr
from tests import helpers
from tests.serving import cases

needs_tensorflow = pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow"), reason='needs pip install "jctr[tensorflow]"'
)

SERVE_ELSEWHERE = """
import pathlib, sys
sys.modules["jax"] = sys.modules["jctr"] = None  # neither can be imported
import numpy as np, tensorflow as tf

for request in pathlib.Path(sys.argv[1]).glob("*.request.npz"):
    model = tf.saved_model.load(str(request.with_name(request.name.split(".")[0])))
    answer = model.signatures["serving_default"](**np.load(request))
    np.savez(str(request).replace(".request.", ".answer."), **answer)
"""


@pytest.mark.exhaustive
@needs_tensorflow
def test_tensorflow_alone_matches_every_model(tmp_path):
    def config(model="deepfm", **sections):
        return cases.config(model, train={"batch_size": 4096}, **sections)

    history = ["user", "item", cases.TAGS | {"pooling": "gru"}]
    runs = {model: cases.untrained(config(model)) for model in helpers.MODELS} | {
        "graph": cases.untrained(config(), model=cases.graph()),
        "gru": cases.untrained(config(features={"dense": [], "categorical": history})),
        "reduced": cases.untrained(config(precision={"matmul": "medium"})),
    }
    rows, wanted = cases.new_rows(100_000), {}
    for name, run in runs.items():
        encoder = jctr.load(run.export(tmp_path / name, format="tensorflow"))
        for size in 1, 100_000:
            np.savez(tmp_path / f"{name}.{size}.request.npz", **encoder.encode(rows[:size]))
            wanted[f"{name}.{size}"] = run.predict(rows[:size])
    assert helpers.python("-c", SERVE_ELSEWHERE, tmp_path).wait() == 0
    differences = []
    for name, want in wanted.items():
        answer = np.load(tmp_path / f"{name}.answer.npz")
        assert {key: answer[key].shape for key in answer} == dict.fromkeys(
            ("probability", "logit"), want.shape
        )
        for got in answer["probability"], 1 / (1 + np.exp(-answer["logit"])):
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-5, err_msg=name)
            differences.append(np.abs(got - want).max())
    print("Largest difference:", max(differences))


@pytest.mark.slow
@needs_tensorflow
def test_the_command_writes_a_saved_model_and_can_replace_it(run, command, tmp_path):
    for form in "tensorflow", "jax":
        assert command("export", run.folder, tmp_path / "model", "--format", form)[0] == 0
        assert (tmp_path / "model" / "saved_model.pb").exists() == (form == "tensorflow")
        for file in (path for path in tmp_path.rglob("*") if path.is_file()):
            assert jctr.__path__[0].encode() not in file.read_bytes()


def test_without_tensorflow_the_extra_is_named(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(jctr.Error, match=r"pip install \"jctr\[tensorflow\]\""):
        run.export(tmp_path / "model", format="tensorflow")
