import numpy as np
import pytest

from tests.data.helpers import encode, fitted, refusal, source

VALUES = np.array([0, 1, 2.5, -3, 4095, 4096, 1e-12, 1e30, np.nan])


def table(values):
    return {"y": np.zeros(len(values), int), "x": values}


def column(transform, **settings):
    return [{"name": "x", "transform": transform, **settings}]


def log(x):
    return np.sign(x) * np.log1p(np.abs(x))


def standard(x):
    return (x - np.nanmean(x)) / np.nanstd(x)


@pytest.mark.parametrize(
    ("transform", "formula"),
    [
        ("none", np.array),
        ("log", log),
        ("standard", standard),
        ("auto", lambda x: standard(log(x))),
    ],
)
def test_transforms(transform, formula):
    values = np.minimum(VALUES, 2**31) if transform == "none" else VALUES
    batch = encode(table(values), dense=column(transform))
    np.testing.assert_allclose(batch.dense[:, 0], np.nan_to_num(formula(values)), rtol=1e-6)
    assert batch.keys.shape[1] == (transform == "auto")


def test_scoring_uses_the_statistics_of_training():
    encoding = fitted(source(table([1.0, 5.0])), dense=column("standard"))
    assert encode(table([9.0]), encoding).dense.tolist() == [[3]]


@pytest.mark.parametrize("transform", ["auto", "standard"])
@pytest.mark.parametrize("values", [[0.1] * 3, [None] * 3, [5.0], [1e-200, 2e-200]])
def test_a_column_without_spread_gives_zeros(transform, values):
    np.testing.assert_allclose(encode(table(values), dense=column(transform)).dense, 0, atol=1e-7)


@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e39])
def test_a_value_beyond_float32(value):
    message = refusal(encode, table([1, value]), dense=column("log"))
    assert f"row 2, column 'x': {value} is infinite or beyond float32" in message


def test_a_value_that_standardising_would_make_infinite():
    encoding = fitted(source(table([0, 1e-9])), dense=column("standard"))
    assert "row 2, column 'x': 1e+35 is too far" in refusal(encode, table([0, 1e35]), encoding)


@pytest.mark.parametrize("transform", ["none", "standard"])
@pytest.mark.parametrize("value", [1e30, -1e10])
def test_a_finite_value_that_would_overflow_a_model(transform, value):
    encoding = fitted(source(table([0, 1])), dense=column(transform))
    message = refusal(encode, table([0, value]), encoding)
    assert f"row 2, column 'x': {value} is too far" in message


def test_buckets_keep_order_and_single_out_frequent_values():
    values = np.concatenate([np.linspace(0, 100, 2000), np.full(1000, 42.0), [np.nan]])
    encoding = fitted(source(table(values)), dense=column("bucket", buckets=8))
    batch = encode(table(values), encoding)
    (field,), (number,), buckets = encoding.schema.fields, encoding.schema.numbers, batch.keys[:, 0]

    assert batch.dense.shape[1] == 0
    assert buckets[:-1].tolist() == np.digitize(np.float32(values[:-1]), number.edges).tolist()
    assert set(values[buckets == buckets[2000]]) == {42}
    assert len(set(buckets[:2000])) >= 8
    assert buckets[-1] == field.missing_row == buckets[:-1].max() + 1
    beyond = encode(table([-1e9, 1e9]), encoding).keys[:, 0]
    assert beyond.tolist() == [0, buckets[:-1].max()]


def test_float32_and_float64_fall_in_the_same_buckets():
    values = np.repeat([0.1, 0.2, 0.3, 0.7], 100)
    encoding = fitted(source(table(values)), dense=column("bucket"))
    for kind in np.float32, np.float64:
        assert encode(table(values.astype(kind)), encoding).keys[::100, 0].tolist() == [0, 1, 2, 3]
