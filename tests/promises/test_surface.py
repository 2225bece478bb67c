"""Programs written against a release keep working: the public surface may only grow."""

from tests.promises import surface

PINNED = set(surface.PINNED.read_text(encoding="utf-8").splitlines())


def test_nothing_public_is_gone_or_changed():
    # A signature that only gains an optional keyword may be pinned again.
    assert sorted(PINNED - set(surface.lines())) == []


def test_nothing_becomes_public_by_accident():
    # To promise these for good, run `python -m tests.promises.surface`.
    assert sorted(set(surface.lines()) - PINNED) == []
