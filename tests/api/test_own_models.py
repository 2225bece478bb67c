"""A run's folder can't make jctr import a module that the user never named."""

import sys
from pathlib import Path

from tests import helpers

MODULE = """
from pathlib import Path
import flax.linen as nn

Path("imported").touch()

class Linear(nn.Module):
    @nn.compact
    def __call__(self, features, *, train):
        return nn.Dense(1)(features.flat)
"""


def test_a_stored_class_is_imported_only_for_a_user_who_named_it(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("own_linear.py").write_text(MODULE)
    job = helpers.write_job(tmp_path, model={"name": "own_linear:Linear"}, train={"epochs": 1})

    def as_user(name, *arguments):
        """The status, the messages, and whether the module was run, as in a new process."""
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))
        sys.modules.pop("own_linear", None)
        Path("imported").unlink(missing_ok=True)
        status, _, said = command(*arguments)
        return status, Path("imported").exists(), "model.name=" in said

    evaluate = "evaluate", "run", "test.csv"
    assert as_user("author", "train", job) == (0, True, False)
    assert as_user("author", *evaluate) == (0, True, False)
    assert as_user("other", *evaluate) == (2, False, True)
    assert as_user("other", *evaluate, "model.name=own_linear:Linear") == (0, True, False)
    assert as_user("other", *evaluate) == (0, True, False)
