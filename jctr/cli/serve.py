"""`jctr serve`."""

from pathlib import Path
from typing import Annotated

import typer

from jctr._util.console import note
from jctr._util.paths import user_path
from jctr.api import exports
from jctr.errors import Error
from jctr.kernels.cache import use_compilation_cache
from jctr.serving.server.limits import Limits


def serve(
    model: Annotated[Path, typer.Argument(help="An export. A new one there is taken up.")],
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 takes any free one.")] = 8000,
    max_rows: Annotated[int, typer.Option(min=1, help="In a request.")] = Limits.rows,
    max_bytes: Annotated[int, typer.Option(min=1, help="In a body.")] = Limits.body_bytes,
    max_queue: Annotated[int, typer.Option(min=1, help="Requests that wait.")] = Limits.queue,
) -> None:
    """Score rows over HTTP, at /predict and by the Open Inference protocol under /v2."""
    try:
        from jctr.serving.server.running import Server
    except ModuleNotFoundError as error:
        raise Error(f'The server needs {error.name}. Run: pip install "jctr[serve]"') from None
    limits = Limits(rows=max_rows, body_bytes=max_bytes, queue=max_queue)
    server = Server(user_path(model), lambda at: exports.load(at, None, {}), host, port, limits)
    note(f"Listening on {server.url}")
    use_compilation_cache()
    server.run()
