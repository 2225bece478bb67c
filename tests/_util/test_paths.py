from pathlib import Path

import pytest

import jctr
from jctr import kv
from jctr._util.paths import user_path
from tests import helpers


@pytest.mark.parametrize(
    "given", ["file:///a/b%20c", "file://localhost/a/b c", Path("file:///a/b c")]
)
def test_a_file_uri_is_its_path(given):
    assert user_path(given) == Path("/a/b c")


def test_nothing_is_written_for_any_other_uri(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    rows, place = helpers.clicks(), "nowhere://bucket/x.csv"
    run = jctr.fit(helpers.config(), train=rows)
    for attempt in (
        lambda: run.export(place),
        lambda: run.write_predictions(rows, Path(place)),
        lambda: kv.save(kv.create(128, dim=1), place),
        lambda: jctr.fit(helpers.config(output=place), train=rows),
        lambda: jctr.fit(helpers.config(data={"cache": place}), train=rows),
    ):
        with pytest.raises(jctr.Error, match="is a URI"):
            attempt()
    for words in ("generate", place), ("export", "run", place), ("predict", "r", "a", "-o", place):
        assert "is a URI" in command(*words)[2]
    assert not list(tmp_path.iterdir())
    run.write_predictions(rows, (tmp_path / "x.csv").as_uri())
    assert [path.name for path in tmp_path.iterdir()] == ["x.csv"]
