import dataclasses
import threading

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from scipy import stats

from jctr._util import threads
from jctr.data.spool import Spool, Spooled
from tests.data.helpers import assert_same, bags, dataset, fitted, identity, plain, refusal, source

ROWS = 700
FEATURES = {
    "weight": "w",
    "dense": [plain("x")],
    "categorical": [identity("n"), identity("tags", separator="|")],
}


def tags(n):
    return [n] * (n % 3)


def table(rows=ROWS):
    """Rows in which every value gives away the row's number."""
    n = np.arange(rows)
    lists = ["|".join(map(str, tags(row))) for row in n]
    return pa.table({"y": n % 2, "w": n + 1, "x": -n, "n": n, "tags": lists})


def prepared(data, batch_size=48, **options):
    rows = source(data)
    return dataset(
        rows, fitted(source(table(max(rows.rows, 1))), **FEATURES), batch_size, **options
    )


def numbered(rows, batch_size, **options):
    """Only the rows' numbers, which is quicker."""
    train = source(table(rows))
    encoding = fitted(source(table(1)), categorical=[identity("n", rows=rows)])
    return dataset(train, encoding, batch_size, **options)


def order(data, split="train", **options):
    return [n for b in data.batches(split, **options) for n in b.keys[:, 0].tolist() if n >= 0]


@pytest.fixture(params=["one window", "frame", "csv", "csv.gz", "parquet"])
def shuffled(request, tmp_path):
    if request.param != "one window":
        request.getfixturevalue("small_chunks")
    path = tmp_path / f"a.{request.param}"
    if request.param == "parquet":
        pq.write_table(table(), path, row_group_size=90)
    elif "csv" in request.param:
        with pa.output_stream(str(path)) as stream:
            pyarrow.csv.write_csv(table(), stream)
    return prepared(path if path.exists() else table(), seed=3)


def assert_input_threads_end():
    for _ in range(3):  # a feeder may start a worker while the others are being joined
        for thread in threading.enumerate():
            if thread.name.startswith("jctr-"):
                thread.join(10)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("jctr-")]


def test_an_epoch_holds_every_row_once_and_whole(shuffled):
    batches = list(shuffled.batches("train"))
    keys, dense, labels, weights = (np.concatenate([b[at] for b in batches]) for at in range(4))
    padding = np.arange(28, 48)  # the short batch comes first
    assert (set(keys[padding, 0]), set(weights[padding])) == ({-1}, {0})
    keys, dense, labels, weights = (
        np.delete(array, padding, axis=0) for array in (keys, dense, labels, weights)
    )
    n = keys[:, 0]
    assert [len(batch.labels) for batch in batches] == [48] * shuffled.steps("train")
    assert sorted(n) == list(range(ROWS))
    assert np.mean(np.diff(n) == 1) < 0.2
    assert_same((dense[:, 0], labels, weights), (-n, n % 2, n + 1))
    lists = [[key for key, _ in bag] for batch in batches for (bag,) in bags(batch)]
    assert lists == [*map(tags, n[:28]), *[[]] * 20, *map(tags, n[28:])]


@pytest.mark.parametrize("form", ["csv", "csv.gz", "parquet"])
def test_any_part_of_an_epoch_is_a_fair_sample_of_a_sorted_file(small_chunks, tmp_path, form):
    rows, path = table(5000), tmp_path / f"a.{form}"
    if form == "parquet":
        pq.write_table(rows, path)  # as one row group
    else:
        with pa.output_stream(str(path)) as stream:
            pyarrow.csv.write_csv(rows, stream)
    data = prepared(path, seed=0)
    first, second = (np.array(order(data, epoch=epoch)) for epoch in range(2))
    for part in *np.split(first, 20), *np.split(second, 20):
        assert stats.kstest(part, "uniform", (0, 5000)).pvalue > 0.01
    # Neither neighbours in the file, nor those of the last epoch, stay together.
    for before in np.arange(5000), first:
        places = np.argsort(second)[before]
        assert np.mean(np.abs(np.diff(places)) < 250) < 0.2  # 0.1 by chance


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize("memory", [0, 9000])
def test_rows_kept_on_disk_give_the_same_batches(small_chunks, tmp_path, memory, seed):
    want = list(prepared(table(), seed=seed).batches("train", epoch=1))
    data = prepared(table(), seed=seed, spool=Spool(memory, tmp_path))
    data.keep("train")
    on_disk = [
        isinstance(shard.keys, Spooled) for (shards,) in [data.kept.values()] for shard in shards
    ]
    assert any(on_disk) and all(on_disk) == (memory == 0)
    assert_same(list(data.batches("train", epoch=1)), want)
    assert not any(tmp_path.iterdir())


def test_with_no_room_rows_stream_in_order_but_cannot_be_shuffled(small_chunks):
    data = prepared(table(), spool=Spool(9000))
    data.keep("train")
    assert (data.kept, order(data)) == ({}, list(range(ROWS)))
    message = refusal(order, dataclasses.replace(data, seed=0))
    assert "there is no room for that. Raise data.host_gib" in message


def test_starting_late_equals_skipping_whatever_the_threads(shuffled, monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 1)
    whole = list(shuffled.batches("train", epoch=1))
    monkeypatch.setattr(threads, "cores", lambda: 5)
    for start in 0, 5, 14, 15:
        fresh = dataclasses.replace(shuffled)
        assert_same(list(fresh.batches("train", epoch=1, start=start)), whole[start:])


def test_the_shares_of_processes_make_up_the_global_batch(shuffled):
    whole = dataclasses.replace(shuffled, batch_size=50)
    shares = [
        dataclasses.replace(whole, devices=6, own_devices=range(first, first + 2))
        for first in (0, 2, 4)
    ]
    streams = [data.batches("train", start=4) for data in (whole, *shares)]
    for want, *parts in zip(*streams, strict=True):
        arrays = [np.concatenate([part[at] for part in parts]) for at in range(4)]
        assert_same([array[:50] for array in arrays], list(want[:4]))
        assert arrays[3][50:].tolist() == [0] * 4
        assert [row for part in parts for row in bags(part, 2)] == bags(want) + [[[]]] * 4


@pytest.mark.parametrize("rows", [200, ROWS])
def test_the_order_follows_the_seed_and_the_epoch(small_chunks, rows):
    data = numbered(rows, 48, seed=0)
    first = order(data)
    assert order(data, epoch=1) != first
    assert order(dataclasses.replace(data, seed=1)) != first
    assert order(data) == first
    assert np.ptp(first[:48]) > rows / 2


@pytest.mark.parametrize("rows", [200, ROWS])
def test_only_training_rows_are_shuffled_and_only_with_a_seed(small_chunks, rows):
    data = numbered(rows, 50)
    valid = dataclasses.replace(data, seed=0, splits={"valid": data.splits["train"]})
    assert order(data) == order(valid, "valid") == list(range(rows))


def test_room_for_lists_doubles_when_a_batch_needs_it():
    encoding = prepared(table(10)).encoding
    rows = {"x": [0] * 4, "n": [0] * 4, "tags": [[1], [2], [3] * 200, [4]]}
    usual, long = dataset(source(rows), encoding, 2, labelled=False).batches("train")
    assert (len(usual.lists.ids), len(long.lists.ids)) == (64, 256)
    assert [len(bag) for (bag,) in bags(long)] == [200, 1]


def test_no_rows_give_no_batches():
    assert list(prepared(table()[:0]).batches("train")) == []


def test_an_unknown_split():
    assert "Did you mean 'train'?" in refusal(prepared(table(1)).batches, "trian")


@pytest.mark.parametrize("how", ["closed", "dropped"])
def test_an_abandoned_epoch_leaves_no_threads(shuffled, how):
    batches = shuffled.batches("train")
    next(batches)
    if how == "closed":
        batches.close()
    else:
        del batches
    assert_input_threads_end()


def test_an_error_comes_in_its_turn_and_leaves_no_threads(small_chunks):
    rows = table().to_pydict()
    rows["y"][480] = 7
    seen = []
    message = refusal(seen.extend, prepared(rows).batches("train"))
    assert "row 481, column 'y'" in message
    assert len(seen) == 10
    assert_input_threads_end()


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize("start", [0, 5])
def test_batches_that_come_together_are_the_same_batches(small_chunks, seed, start):
    data = numbered(ROWS, 48, seed=seed)
    groups = list(data.map(lambda batch: batch.keys, "train", start=start, together=4))
    want = [batch.keys for batch in data.batches("train", start=start)]
    assert_same([keys for group in groups for keys in group.reshape(-1, 48, 1)], want)
    # Of 15 batches, the first is short if they are shuffled.
    assert sum(group.ndim == 3 for group in groups) == (3 if not start else 2 if seed else 1)


def test_several_epochs_in_one_stream_are_those_epochs(small_chunks):
    data = numbered(ROWS, 48, seed=3)
    got = list(data.map(lambda batch: batch, "train", epoch=1, start=5, epochs=2))
    assert_same(got, [*data.batches("train", epoch=1, start=5), *data.batches("train", epoch=2)])
