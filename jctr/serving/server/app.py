"""The routes."""

import asyncio
import contextlib
import dataclasses
import json
import time
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

import numpy as np
import prometheus_client as prometheus
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.requests import Request as Http
from starlette.responses import Response
from starlette.routing import Route

from jctr._version import __version__
from jctr.errors import Error, show
from jctr.serving.server import open_inference, requests
from jctr.serving.server.batcher import Batcher
from jctr.serving.server.limits import Limits, Refusal
from jctr.serving.server.metrics import Metrics
from jctr.serving.server.model import Model

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


@dataclasses.dataclass
class Service:
    """Its methods run on the event loop."""

    name: str
    model: Callable[[], Model]
    batcher: Batcher
    limits: Limits
    metrics: Metrics
    held_bytes: int = 0

    def app(self) -> Starlette:
        predict, infer = (
            self._scoring("predict", self._predict),
            self._scoring("infer", self._infer),
        )
        routes = [
            Route("/predict", predict, methods=["POST"]),
            Route("/metrics", self._metrics),
            Route("/v2", _about),
            Route("/v2/health/live", _live),
            Route("/v2/health/ready", self._ready),
        ]
        for model in "/v2/models/{name}", "/v2/models/{name}/versions/{version}":
            routes.append(Route(model, self._metadata))
            routes.append(Route(f"{model}/ready", self._ready))
            routes.append(Route(f"{model}/infer", infer, methods=["POST"]))
        handlers: dict[Any, Any] = dict.fromkeys([Error, HTTPException, Exception], _failure)
        return Starlette(routes=routes, exception_handlers=handlers)

    async def _ready(self, http: Http) -> Response:
        self._addressed(http)
        return _json({"name": self.name, "ready": True})

    async def _metadata(self, http: Http) -> Response:
        model = self._addressed(http)
        return _json(open_inference.metadata(self.name, model.schema, model.row_shape))

    async def _metrics(self, _: Http) -> Response:
        text = prometheus.generate_latest(self.metrics.registry)
        return Response(text, media_type="text/plain; version=0.0.4")

    async def _predict(self, _: Http, body: bytes) -> Response:
        scores = await self._scores(requests.read(body, self.limits))
        return _json({open_inference.OUTPUT: scores.tolist()})

    async def _infer(self, http: Http, body: bytes) -> Response:
        length = http.headers.get(open_inference.HEADER_LENGTH)
        request, header = open_inference.read(body, length, self.limits)
        text, binary = open_inference.answer(self.name, header, await self._scores(request))
        if binary is None:
            return Response(text, media_type="application/json")
        headers = {open_inference.HEADER_LENGTH: str(len(text))}
        return Response(text + binary, headers=headers, media_type="application/octet-stream")

    async def _scores(self, request: requests.Request) -> np.ndarray:
        if not request.rows:
            return np.zeros((0, *self.model().row_shape))
        return await asyncio.wrap_future(self.batcher.submit(request))

    def _addressed(self, http: Http) -> Model:
        """The model, if it is the one that the path names and is ready."""
        own = {"name": self.name, "version": open_inference.VERSION}
        for part, given in http.path_params.items():
            if given != own[part]:
                raise Refusal(404, f"The model's {part} is {show(own[part])}, not {show(given)}.")
        return self.model()

    def _scoring(
        self, route: str, answer: Callable[[Http, bytes], Awaitable[Response]]
    ) -> Callable[[Http], Awaitable[Response]]:
        async def endpoint(http: Http) -> Response:
            start, status = time.perf_counter(), 200
            try:
                self._addressed(http)
                self.batcher.check_room()
                async with self._body(http) as body:
                    response = await answer(http, body)
                self.metrics.seconds.labels(route).observe(time.perf_counter() - start)
                return response
            except RecursionError:
                status = 400
                raise Error("The request has a value that is nested too deeply.") from None
            except Exception as error:
                status = _status(error)
                raise
            finally:
                self.metrics.requests.labels(route, status).inc()

        return endpoint

    @contextlib.asynccontextmanager
    async def _body(self, http: Http) -> AsyncIterator[bytes]:
        """It counts among the bytes held, as it arrives and until the block ends."""
        self.limits.check_body(int(http.headers.get("content-length", 0)))
        body = bytearray()

        def hold(more: bytes) -> None:
            self.limits.check_body(len(body) + len(more))
            if self.held_bytes + len(more) > self.limits.held_bytes:
                raise Refusal(503, "Too many large requests are under way. Try again later.")
            self.held_bytes += len(more)
            body.extend(more)

        try:
            await self._receive(http, hold)
            yield bytes(body)
        finally:
            self.held_bytes -= len(body)

    async def _receive(self, http: Http, hold: Callable[[bytes], None]) -> None:
        coding, limits = http.headers.get("content-encoding", "identity").lower(), self.limits
        if coding not in ("identity", "gzip", "deflate"):
            raise Refusal(415, f"The body's encoding is {show(coding)}. Use gzip or deflate.")
        unzip = None if coding == "identity" else zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            async with asyncio.timeout(limits.upload_seconds):
                async for part in http.stream():
                    hold(unzip.decompress(part, limits.body_bytes + 1) if unzip else part)
                    if unzip and unzip.unused_data:
                        raise zlib.error
        except TimeoutError:
            raise Refusal(408, f"The body took over {limits.upload_seconds:g} seconds.") from None
        except (ClientDisconnect, zlib.error):
            raise Error("The body is cut short, or isn't compressed as its header says.") from None


async def _about(_: Http) -> Response:
    return _json({"name": "jctr", "version": __version__, "extensions": ["binary_tensor_data"]})


async def _live(_: Http) -> Response:
    return _json({"live": True})


async def _failure(_: Http, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    message = str(error) if isinstance(error, Error) else "The server failed. Its log says why."
    status = _status(error)
    return _json({"error": message}, status, {"Retry-After": "1"} if status == 503 else None)


def _status(error: Exception) -> int:
    return error.status if isinstance(error, Refusal) else 400 if isinstance(error, Error) else 500


def _json(document: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """In ASCII, since a message may quote text that isn't valid Unicode."""
    return Response(json.dumps(document), status, headers, "application/json")
