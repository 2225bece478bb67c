"""The one exception that jctr raises for a mistake its user can mend."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """Bad input, a bad setting or a run that can't go on. The message gives place and remedy."""

    __module__ = "jctr"


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence offering the nearest choice, or listing them if none is near."""
    choices = list(choices)
    if near := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean {near[0]!r}?"
    more = ", ..." if len(choices) > 30 else ""
    return f"Choose from {', '.join(map(show, choices[:30]))}{more}."


def show(value: object) -> str:
    """A user's value, quoted, escaped and short enough for a message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
