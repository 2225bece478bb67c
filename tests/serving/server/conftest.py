import shutil

import pytest

from tests.serving.server.harness import running


@pytest.fixture(scope="session")
def client(exported, tmp_path_factory):
    """Of a server whose export stays as it is."""
    folder = shutil.copytree(exported, tmp_path_factory.mktemp("served") / "model")
    with running(folder, rows=2000, body_bytes=1 << 18, queue=8, upload_seconds=1) as client:
        yield client
