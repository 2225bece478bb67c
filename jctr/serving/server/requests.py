"""A request for scores, and the body of `POST /predict`."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from jctr.errors import Error, show
from jctr.serving.server.limits import Limits

_FEW_ROWS = 100


class Request(NamedTuple):
    rows: int
    table: Any
    """A list of dicts, or a dict of lists."""
    columns: frozenset[str]
    context: dict[str, Any]

    def form(self) -> object | None:
        """What it shares with the requests that it may be encoded with, if there can be any."""
        if self.context or self.rows > _FEW_ROWS:
            return None
        parts = (
            map(dict.values, self.table) if isinstance(self.table, list) else self.table.values()
        )
        cells = (cell for part in parts for cell in part)
        plain = all(_is_plain(v) for c in cells for v in (c if isinstance(c, list) else (c,)))
        return (type(self.table), self.columns) if plain else None


def _is_plain(value: Any) -> bool:
    """Any other is read as text among values of other types, and so might not be refused."""
    return abs(value) < 2**53 if isinstance(value, float) else not isinstance(value, list | dict)


def joined(requests: Sequence[Request]) -> Request:
    """One request, or several of one form end to end."""
    first, tables = requests[0], [request.table for request in requests]
    table: Any
    if isinstance(first.table, list):
        table = [row for rows in tables for row in rows]
    else:
        table = {name: [value for own in tables for value in own[name]] for name in first.table}
    return first._replace(rows=sum(request.rows for request in requests), table=table)


def json_object(body: bytes) -> dict[str, Any]:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Error(f"The body is not JSON: {error}.") from None
    if not isinstance(document, dict):
        raise Error('The body is JSON, but not an object, such as {"rows": [...]}.')
    return document


def read(body: bytes, limits: Limits) -> Request:
    document = json_object(body)
    rows, context = document.pop("rows", None), document.pop("context", None)
    if document or not isinstance(rows, list) or not isinstance(context, dict | None):
        found = f"has the key {show(next(iter(document)))}" if document else "has another form"
        raise Error(
            f'The body {found}. Send {{"rows": [{{...}}, ...]}}, with a "context": {{...}} if the '
            "rows share values."
        )
    limits.check_table(len(rows))
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise Error(f"the request, row {number}: {show(row)} is not an object of columns.")
    return checked(Request(len(rows), rows, frozenset().union(*rows), context or {}), limits)


def checked(request: Request, limits: Limits) -> Request:
    limits.check_table(request.rows, len(request.columns), len(repr(request.context)))
    # A table without columns would have no length.
    return request if request.columns else request._replace(table={"": [None] * request.rows})
