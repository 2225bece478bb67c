"""A model trained on one form of a frame gives the same scores on every other form."""

import datetime
import decimal
import json

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jctr
from tests import helpers

ROWS = 60
FORMS = [
    *(
        f"{library}.{suffix}"
        for library in ("pandas", "polars")
        for suffix in ("csv", "parquet", "jsonl")
    ),
    *("pandas", "polars", "arrow", "dict", "dicts"),
]


def random_table(seed):
    rng = np.random.default_rng(seed)

    def pick(*values):
        return [values[at] for at in rng.integers(len(values), size=ROWS)]

    def lists(values):
        return [rng.choice(values, n).tolist() for n in rng.integers(0, 5, ROWS)]

    start = datetime.datetime(2024, 1, 1)
    times = [start + datetime.timedelta(seconds=int(s)) for s in rng.integers(0, 3e6, ROWS)]
    columns = {
        "user_id": rng.integers(-3, 9, ROWS).tolist(),
        "site": pick("news", "Malmö", 'a "b", c', "007", "7.5", "two\nlines", "NA"),
        "mobile": pick(True, False),
        "price": rng.lognormal(0, 2, ROWS).round(4).tolist(),
        "count": rng.geometric(0.3, ROWS).tolist(),
        "cost": pick(*map(decimal.Decimal, ("0.00", "7.50", "12.25"))),
        "seen_at": times,
        "sent_at": [time.replace(tzinfo=datetime.UTC) for time in times[::-1]],
        "born": [time.date() for time in times],
        "hour": [int(f"{time:%Y%m%d%H}") for time in times],
        "epoch": [int(time.timestamp()) for time in times],
        "history": lists(range(12)),
        "tags": lists(["a", "b c", "it's", "x,y"]),
        "liked": [[{"id": n, "weight": n / 4} for n in own] for own in lists(range(1, 9))],
        "bought": [[{"item": n, "at": n + 0.5} for n in own] for own in lists(range(1, 9))],
        "vector": rng.normal(size=(ROWS, 3)).round(4).tolist(),
        "geo": [
            {"city": city, "north": north}
            for city, north in zip(pick("Lund", "Oslo"), pick(1.5, 2.25), strict=True)
        ],
    }
    absent = {name: rng.random(ROWS) < rng.choice([0, 0.15]) for name in columns}
    arrays = {name: pa.array(values, mask=absent[name]) for name, values in columns.items()}
    return pa.table({"click": pick(True, False)} | arrays)


def as_form(table, form, folder):
    library, _, suffix = form.partition(".")
    if not suffix:
        makers = {"pandas": table.to_pandas, "dict": table.to_pydict, "dicts": table.to_pylist}
        return (
            makers[form]()
            if form in makers
            else pl.from_arrow(table)
            if form == "polars"
            else table
        )
    path = folder / f"{len(list(folder.iterdir()))}.{suffix}"
    if form == "pandas.jsonl":
        table.to_pandas().to_json(path, orient="records", lines=True, date_format="iso")
    elif library == "pandas":
        getattr(table.to_pandas(), f"to_{suffix}")(path, index=False)
    elif suffix == "csv":  # Polars writes nothing nested, so its users turn that into JSON first
        nested = [field.name for field in table.schema if pa.types.is_nested(field.type)]
        texts = {
            n: [v if v is None else json.dumps(v) for v in table[n].to_pylist()] for n in nested
        }
        pl.from_arrow(table).with_columns(
            **{n: pl.Series(v, dtype=pl.String) for n, v in texts.items()}
        ).write_csv(path)
    else:
        getattr(pl.from_arrow(table), f"write_{suffix.replace('jsonl', 'ndjson')}")(path)
    return path


CASES = [(seed, form) for seed in range(8) for form in FORMS]


@pytest.mark.parametrize(
    ("seed", "trained_on"),
    helpers.sampled(*CASES, usual=[(at % 8, f) for at, f in enumerate(FORMS)]),
)
def test_every_form_scores_the_same(seed, trained_on, tmp_path):
    table, rng = random_table(seed), np.random.default_rng(seed)
    config = helpers.config(embedding={"ids": ("vocabulary", "hash")[seed % 2], "init_scale": 0.3})
    spec, data = jctr.prepare(
        config | {"features": {"label": "click"}}, train=as_form(table, trained_on, tmp_path)
    )
    schema = data.encoding.schema
    kinds = {name: (c.type, c.listed, c.width) for name, c in schema.inputs.items()}
    assert {name.partition(".")[0] for name in kinds} == set(table.column_names[1:])
    assert [kinds[name] for name in ("mobile", "epoch.hour", "history", "vector", "geo.city")] == [
        *(("boolean", False, None), ("time", False, None), ("integer", True, None)),
        *(("number", False, 3), ("text", False, None)),
    ]
    run = jctr.Run.from_state(spec, data, jctr.init(spec, jax.random.key(seed)))
    want = run.predict(table)
    assert want.std() > 1e-3
    for form in FORMS:
        got = run.predict(as_form(table, form, tmp_path))
        np.testing.assert_allclose(got, want, atol=1e-6, err_msg=form)
        for row in rng.choice(ROWS, 3, replace=False):
            alone = run.predict(as_form(table.slice(row, 1), form, tmp_path))
            np.testing.assert_allclose(alone, want[row], atol=1e-6, err_msg=f"{form}, row {row}")


def test_a_training_only_column_may_be_absent_or_null(tmp_path):
    rows = pd.DataFrame(helpers.clicks(400)).assign(position=np.arange(400) % 4)
    features = {"categorical": ["user", {"name": "position", "serve_as": 1}]}
    without = rows.drop(columns="position")
    run = jctr.fit(helpers.config(features=features), train=rows, test=without)
    without.to_csv(tmp_path / "rows.csv", index=False)
    for model in run, jctr.load(run.export(tmp_path / "model")):
        want = model.predict(rows.assign(position=1))
        for lacking in without, tmp_path / "rows.csv", rows.assign(position=None):
            np.testing.assert_allclose(model.predict(lacking), want, atol=1e-6)
        assert np.abs(model.predict(rows.assign(position=2)) - want).max() > 1e-4
    with pytest.raises(jctr.Error, match="has no column 'position'"):
        jctr.fit(helpers.config(features=features), train=without)
