"""A program that follows the user docs keeps working: what they show may only grow."""

import re

from tests.promises import surface

PINNED = set(surface.PINNED.read_text(encoding="utf-8").splitlines())


def test_nothing_promised_is_gone_or_changed():
    # A signature that only gains an optional keyword may be pinned again.
    assert sorted(PINNED - set(surface.lines(shown=False))) == []


def test_the_docs_show_what_is_promised_and_no_more():
    # To promise what they now show for good, run `python -m tests.promises.surface`.
    assert sorted(set(surface.lines(shown=True)) ^ PINNED) == []


def test_the_docs_use_no_name_from_outside_the_public_modules():
    code = surface.documented_code()
    used = set(re.findall(r"(?<![\w./])jctr(?:\.\w+)+", code)) - {"jctr.train"}
    for module, imported in re.findall(r"from (jctr\S*) import (.*)", code):
        used |= {f"{module}.{name}" for name in imported.split(", ")}
    known = {f"{path}." for path in surface.everything()}
    assert [name for name in used if not any(k.startswith(f"{name}.") for k in known)] == []
