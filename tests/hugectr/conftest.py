import json
from pathlib import Path

import pytest

from jctr._util import overrides
from jctr.cli import huge_ctr as entry


@pytest.fixture
def huge_ctr(tmp_path, monkeypatch, capsys):
    """Runs `huge_ctr --train` on a config in an empty folder: its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(tree, *arguments, changes=None):
        for key, value in (changes or {}).items():
            overrides.apply(tree, key, value)
        Path("job.json").write_text(json.dumps(tree))
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            entry.main(["--train", "job.json", *map(str, arguments)])
        return stop.value.code, *capsys.readouterr()

    return run
