"""Threads stand in for a job's processes."""

import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import jctr
from jctr.api import prepare, splits
from jctr.data.io.peers import Peers
from tests import helpers


def on_each(count, work):
    barrier, posted = threading.Barrier(count, timeout=60), [None] * count

    def member(rank):
        def gather(own):
            posted[rank] = own
            barrier.wait()
            found = list(posted)
            barrier.wait()
            return found

        return work(Peers(rank, count, gather))

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(member, range(count)))


def test_each_number_is_worked_on_once_and_all_get_every_result():
    numbers = [0, 1, 2, 4, 9, 10, 12]

    def work(peers):
        return list(peers.shared(lambda own: ((n, peers.rank) for n in own), numbers))

    assert on_each(3, work) == [[(n, n % 3) for n in numbers]] * 3


def test_bad_input_that_one_meets_is_raised_in_all():
    def read(own):
        for number in own:
            if number in (4, 5):
                raise jctr.Error(f"chunk {number}")
            yield number

    def work(peers):
        with pytest.raises(jctr.Error) as caught:
            list(peers.shared(read, range(9)))
        return str(caught.value)

    assert on_each(3, work) == ["chunk 4"] * 3


def test_a_shared_reading_gives_the_encoding_and_the_batches_of_one_process(tmp_path):
    for part in range(7):
        pd.DataFrame(helpers.clicks(90, seed=part)).to_csv(tmp_path / f"{part}.csv", index=False)
    columns = ["user", {"name": "tags", "separator": "|"}]
    config = helpers.config(features={"categorical": columns}, data={"holdout": 0.2})

    def work(peers):
        opened, model = prepare.open_run(prepare.load_config(config), None, {"train": tmp_path})
        shared = {n: dataclasses.replace(own, peers=peers) for n, own in opened.splits.items()}
        opened = dataclasses.replace(opened, splits=shared).resolved(own_loss=False)
        _, data = prepare.assemble(opened, prepare.fit_encoding(opened), model)
        for split in splits.SPLITS[:2]:
            data.keep(split, shared=True)
        batches = [*data.batches("train"), *data.batches("valid")]
        unread = [rows for own in data.unread() for rows in own.rows()]
        return data.encoding.schema, dict(data.encoding.vocabularies), batches, unread

    want = work(Peers())
    for got in on_each(3, work):
        np.testing.assert_equal(got, want)
