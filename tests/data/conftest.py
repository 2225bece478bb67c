import pyarrow as pa
import pytest

from jctr.data.io import base, lines
from jctr.data.loader import shuffling


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes a file of a thousand rows behave as one of many millions does."""
    monkeypatch.setattr(base, "CHUNK_ROWS", 16)
    monkeypatch.setattr(lines, "CHUNK_BYTES", 200)
    monkeypatch.setattr(shuffling, "WINDOW_ROWS", 256)
    monkeypatch.setattr(shuffling, "SHARD_ROWS", 64)


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file, compressed if its suffix says so, and returns its path."""

    def write_file(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        with pa.output_stream(str(path)) as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
        return path

    return write_file
