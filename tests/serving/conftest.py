import shutil

import pytest

import jctr
from tests import helpers
from tests.serving import cases


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A saved DeepFM with a list column."""
    config = cases.config(output=str(tmp_path_factory.mktemp("run")))
    return jctr.fit(config, train=helpers.clicks(), valid=helpers.clicks(400, seed=1))


@pytest.fixture(scope="session")
def exported(run, tmp_path_factory):
    return run.export(tmp_path_factory.mktemp("exports") / "model")


@pytest.fixture(scope="session")
def predictor(exported):
    return jctr.load(exported)


@pytest.fixture
def copy(exported, tmp_path):
    """An export that a test may change."""
    return shutil.copytree(exported, tmp_path / "model")
