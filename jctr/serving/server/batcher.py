"""Scores together the requests that came while the last were being scored. None waits for more."""

import queue
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from jctr.data.batch import Batch
from jctr.errors import Error
from jctr.serving.inputs import MAX_ROWS
from jctr.serving.server.limits import Refusal
from jctr.serving.server.metrics import Metrics
from jctr.serving.server.model import Model
from jctr.serving.server.requests import Request

_MAX_REQUESTS = 64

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
        while job := self._waiting.get():
            self._serve(job)

    def _serve(self, first: tuple[Request, Answer]) -> None:
        """One model encodes and scores the whole batch, even if a new one is taken up meanwhile."""
        model, jobs, rows = self._model(), [first], first[0].rows
        while rows < MAX_ROWS and len(jobs) < _MAX_REQUESTS and not self._waiting.empty():
            if (job := self._waiting.get()) is None:
                self.close()
                break
            jobs.append(job)
            rows += job[0].rows
        encoded: dict[Answer, Batch] = {}
        for request, answer in jobs:
            if answer.set_running_or_notify_cancel():
                try:
                    encoded[answer] = model.encode(request)
                except Exception as error:
                    answer.set_exception(error)
        if encoded:
            self._score(model, encoded)

    def _score(self, model: Model, encoded: dict[Answer, Batch]) -> None:
        try:
            found = model.score(list(encoded.values()))
        except Exception as error:  # as when the device runs out of memory
            for answer, batch in encoded.items():
                if len(encoded) > 1:
                    self._score(model, {answer: batch})
                else:
                    answer.set_exception(error)
            return
        self._metrics.scored(len(found), np.nan_to_num(np.concatenate(found), posinf=0, neginf=0))
        for answer, scores in zip(encoded, found, strict=True):
            if len(bad := np.argwhere(~np.isfinite(scores))):
                problem = "its score isn't finite. Look for extreme numbers in it."
                answer.set_exception(Error(f"the request, row {bad[0, 0] + 1}: {problem}"))
            else:
                answer.set_result(scores)
