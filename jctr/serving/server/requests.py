"""A request for scores, and the body of `POST /predict`."""

import json
from typing import Any, NamedTuple

from jctr.errors import Error, show
from jctr.serving.server.limits import Limits


class Request(NamedTuple):
    rows: int
    table: list[dict[str, Any]] | dict[str, list[Any]]
    context: dict[str, Any]


def json_object(body: bytes) -> dict[str, Any]:
    try:
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Error(f"The body is not JSON: {error}.") from None
    if not isinstance(document, dict):
        raise Error("The body is JSON, but not an object.")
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
    return checked(Request(len(rows), rows, context or {}), len(set().union(*rows)), limits)


def checked(request: Request, columns: int, limits: Limits) -> Request:
    limits.check_table(request.rows, columns, len(repr(request.context)))
    # A table without columns would have no length.
    return request if columns else request._replace(table={"": [None] * request.rows})
