"""Lists and dicts as JSON, Python and NumPy print them, which is how they get into a CSV."""

import ast
import contextlib
import json
import re
from typing import Any

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_GAP = re.compile(rf"""({_QUOTED}|[}})])(\s+(?=['"{{(]))?""")
_NAMES = {"nan": None, "NaN": None, "null": None, "true": True, "false": False}


def parse(word: str) -> list[Any] | dict[Any, Any] | None:
    """None if `word` is no list or dict. What NumPy has left out of a long array is `...`."""
    with contextlib.suppress(ValueError, RecursionError):
        return found if isinstance(found := json.loads(word), list | dict) else None
    with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        # NumPy puts no commas between items, and Python would join two strings.
        spaced = _GAP.sub(lambda gap: gap[1] + "," * bool(gap[2]), word.replace(" ... ", ", ..., "))
        found = _value(ast.parse(spaced, mode="eval").body)
        return found if isinstance(found, list | dict) else None
    return None


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            return list(map(_value, items))
        case ast.Dict(names, values):
            return dict(zip(map(_value, names), map(_value, values), strict=True))
        case ast.Name(name) if name in _NAMES:
            return _NAMES[name]
        case ast.Call(args=[only]):  # as in np.int64(7), Decimal('7.5') and array([7], dtype=int)
            return _value(only)
    return ast.literal_eval(node or "")
