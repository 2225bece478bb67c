"""Scores together the requests that came while the last were being scored. None waits for more."""

import queue
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import numpy as np

from jctr.data.batch import Batch
from jctr.errors import Error
from jctr.serving.inputs import MAX_ROWS
from jctr.serving.server.limits import Refusal
from jctr.serving.server.metrics import Metrics
from jctr.serving.server.model import Model
from jctr.serving.server.requests import Request

_MAX_REQUESTS = 64

T = TypeVar("T")
U = TypeVar("U")
Answer = Future[np.ndarray]


class Batcher:
    def __init__(self, model: Callable[[], Model], room: int, metrics: Metrics) -> None:
        self._model, self._room, self._metrics = model, room, metrics
        self._waiting: queue.SimpleQueue[tuple[Request, Answer] | None] = queue.SimpleQueue()
        metrics.queue.set_function(self._waiting.qsize)

    def check_room(self) -> None:
        if self._waiting.qsize() >= self._room:
            raise Refusal(503, f"{self._room:,} requests are waiting already. Try again later.")

    def submit(self, request: Request) -> Answer:
        self.check_room()
        self._waiting.put((request, answer := Answer()))
        return answer

    def close(self) -> None:
        """`run` returns once it has answered all that came before."""
        self._waiting.put(None)

    def run(self) -> None:
        while jobs := self._next_jobs():
            wanted = {a: request for request, a in jobs if a.set_running_or_notify_cancel()}
            self._serve(self._model(), wanted)

    def _next_jobs(self) -> list[tuple[Request, Answer]]:
        jobs, rows = list[tuple[Request, Answer]](), 0
        while not jobs or (rows < MAX_ROWS and len(jobs) < _MAX_REQUESTS and self._waiting.qsize()):
            if (job := self._waiting.get()) is None:
                self.close()
                break
            jobs.append(job)
            rows += job[0].rows
        return jobs

    def _serve(self, model: Model, jobs: dict[Answer, Request]) -> None:
        """One model encodes and scores them all, even if a new one is taken up meanwhile."""
        alike, encoded = defaultdict[object, dict[Answer, Request]](dict), dict[Answer, Batch]()
        for answer, request in jobs.items():
            alike[request.form() or answer][answer] = request
        for group in alike.values():
            encoded |= _those_that_pass(model.encode, group)
        scored = _those_that_pass(model.score, encoded)
        for answer, scores in list(scored.items()):
            if len(bad := np.argwhere(~np.isfinite(scores))):
                problem = "its score isn't finite. Look for extreme numbers in it."
                answer.set_exception(Error(f"the request, row {bad[0, 0] + 1}: {problem}"))
                del scored[answer]
        if scored:
            self._metrics.scored(len(scored), np.concatenate(list(scored.values())))
        for answer, scores in scored.items():
            answer.set_result(scores)


def _those_that_pass(work: Callable[[list[T]], list[U]], jobs: dict[Answer, T]) -> dict[Answer, U]:
    """Does the jobs together, and else in halves, until each that fails has failed by itself."""
    try:
        return dict(zip(jobs, work(list(jobs.values())), strict=True)) if jobs else {}
    except Exception as error:
        if len(jobs) == 1:
            next(iter(jobs)).set_exception(error)
            return {}
    items, half = list(jobs.items()), len(jobs) // 2
    return _those_that_pass(work, dict(items[:half])) | _those_that_pass(work, dict(items[half:]))
