"""Scores rows as a caller would, from what docs/onnx.md says and what the model declares."""

import numpy as np
import onnxruntime
import pyarrow as pa

MISSING = {
    "tensor(string)": ("", object),
    "tensor(int64)": (-(2**63), np.int64),
    "tensor(float)": (np.nan, np.float32),
    "tensor(double)": (np.nan, np.float64),
}


def open_model(folder):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(folder / "model.onnx", options)


def feeds(session, rows):
    columns, found = pa.table(rows).to_pydict(), {}
    for own in (*session.get_inputs(), *session.get_overridable_initializers()):
        (blank, dtype), (name, _, part) = MISSING[own.type], own.name.partition(":")
        if (values := columns.get(name)) is None:
            continue
        if len(own.shape) == 2:
            values = [
                [x[part or "id"] if isinstance(x, dict) else x for x in row or ()] for row in values
            ]
            width = (
                own.shape[1] if isinstance(own.shape[1], int) else max(map(len, values), default=0)
            )
            values = [x for row in values for x in row + [None] * (width - len(row))]
        array = np.array([blank if x is None else x for x in values], dtype)
        found[own.name] = array.reshape(len(columns[name]), width) if len(own.shape) == 2 else array
    return found


def predict(folder, rows):
    session = open_model(folder)
    return session.run(["probability"], feeds(session, rows))[0]


def assert_matches(run, folder, rows, *, varies=True):
    """For all the rows, for one and for none."""
    session, rows = open_model(folder), pa.table(rows)
    want = run.predict(rows)
    assert np.std(want) > 0.001 or not varies
    for size in len(rows), 1, 0:
        (got,) = session.run(["probability"], feeds(session, rows[:size]))
        units = np.abs(want).max(axis=0).clip(1)  # a regression's
        np.testing.assert_allclose(got / units, want[:size] / units, rtol=0, atol=1e-5, strict=True)
