"""One export as the server scores with it."""

from collections.abc import Sequence

import numpy as np

from jctr.data.batch import Batch, concatenated, join, sliced
from jctr.data.features.encoding import Observer
from jctr.data.io import derived, in_memory
from jctr.data.io.source import Source
from jctr.metrics.labelled import predicted
from jctr.serving import context, inputs, sample_rows
from jctr.serving.predictor import Predictor
from jctr.serving.server.metrics import Drift
from jctr.serving.server.requests import Request, joined


class Model:
    """It is compiled for every size when it is made. One thread at a time may score."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._encoding = predictor, predictor._encoding
        self.name, self.schema = predictor.model, self._encoding.schema
        self.drift = Drift(self.schema, predictor.metrics.get("valid"))
        self._columns = self.schema.columns(labelled=False)

        rows = sample_rows.rows(self._encoding).to_pylist()
        sample = self._encoded(Request(len(rows), rows, frozenset(), {}), None)
        for power in range(inputs.MAX_ROWS.bit_length()):
            self._scores(join({0: sample}, np.array([(0, 0, 0)]), 1 << power))
        self.row_shape = self._scores(sample).shape[1:]

    def encode(self, requests: Sequence[Request]) -> list[Batch]:
        """One request, or several of one form. A few rows take hardly longer than one, and a value
        is read by its column's rule whatever is beside it."""
        batch = self._encoded(whole := joined(requests), self.drift.observe)
        unseen, batches, start = self._encoding.count_unseen(batch) / whole.rows, [], 0
        for rows in (request.rows for request in requests):
            self.drift.report(unseen * rows, rows, shared=bool(whole.context))
            batches.append(sliced(batch, start, start := start + rows))
        return batches

    def score(self, batches: Sequence[Batch]) -> list[np.ndarray]:
        """For each, what `predict` gives."""
        ends = np.cumsum([len(batch.keys) for batch in batches])
        return np.split(self._scores(concatenated(batches)), ends[:-1])

    def _encoded(self, request: Request, observe: Observer | None) -> Batch:
        table = in_memory.open_table(request.table, "the request")
        files = derived.offering([table], self._encoding.optional)
        source = Source.of(context.added(files, request.context))
        source.require(self._columns)
        blocks = (chunk.read(self._columns) for chunk in source.chunks)
        return concatenated(
            self._encoding.encode(b, labelled=False, observe=observe) for b in blocks
        )

    def _scores(self, batch: Batch) -> np.ndarray:
        logits = self._predictor._logits(batch).reshape(len(batch.keys), -1)
        found = predicted(self.schema.labels, logits)
        return found if len(self.schema.labels) > 1 else found[:, 0]
