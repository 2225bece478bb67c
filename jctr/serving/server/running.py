"""Runs the server: HTTP on the calling thread, and scoring and loading on one thread each."""

import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import uvicorn

from jctr._util import atomic
from jctr.errors import Error, show
from jctr.serving.folder import is_export
from jctr.serving.server.app import Service
from jctr.serving.server.batcher import Batcher
from jctr.serving.server.limits import Limits
from jctr.serving.server.metrics import Metrics
from jctr.serving.server.watcher import Load, Watcher

_GRACE_SECONDS = 25
_IDLE_SECONDS = 75
"""Longer than a load balancer usually keeps a connection, so that it is the one to close it."""


class Server:
    """It listens from the start, and answers once it is `run`."""

    def __init__(self, folder: Path, load: Load, host: str, port: int, limits: Limits) -> None:
        if not is_export(atomic.current(folder)):
            raise Error(f"{folder} is not an export. Make one with `jctr export RUN FOLDER`.")
        name, metrics = Path(os.path.abspath(folder)).name, Metrics()  # noqa: PTH100
        self._watcher = Watcher(folder, load, metrics)
        self._batcher = Batcher(self._watcher.model, limits.queue, metrics)
        config = uvicorn.Config(
            Service(name, self._watcher.model, self._batcher, limits, metrics).app(),
            log_level="warning",
            lifespan="off",
            ws="none",
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        self._http, self._socket = uvicorn.Server(config), _listening(host, port)
        host, port, *_ = self._socket.getsockname()
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{port}"

    def run(self) -> None:
        """Until `stop`, Ctrl-C or SIGTERM, after which it answers the requests that it has."""
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:  # uvicorn raises it again at the end
                signal.signal(number, lambda *_: self.stop())
        stopping = threading.Event()
        with self._socket, ThreadPoolExecutor(2) as pool:
            workers = pool.submit(self._watcher.run, stopping), pool.submit(self._batcher.run)
            for worker in workers:
                worker.add_done_callback(lambda _: self.stop())
            try:
                self._http.run([self._socket])
            finally:
                stopping.set()
                self._batcher.close()
        for worker in workers:
            worker.result()

    def stop(self) -> None:
        self._http.should_exit = True


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise Error(
            f"Can't listen on port {port} of {show(host)}: {error.strerror}. Give another --port "
            "or --host."
        ) from None
    # Connections inherit this. Without it, an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
