"""TensorBoard's own loader, which checks every record's checksums, reads the files."""

import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from jctr.training.callbacks.history import TensorBoard


def write_events(folder, history, kept=0):
    TensorBoard(folder).write(history, kept=kept)


def record(step, loss=0.5):
    valid = {"auc": None, "logloss": loss / 2, "unseen": {"é" * 80: 3}}
    return {"step": step, "loss": loss, "valid": valid}


def loader(folder):
    (file,) = folder.glob("*tfevents*")
    return LegacyEventFileLoader(str(file))


def losses(events):
    return [(e.step, e.summary.value[0].simple_value) for e in events if e.summary.value]


def test_every_number_is_a_scalar(tmp_path):
    write_events(tmp_path, [record(2**40)])
    first, event = loader(tmp_path).Load()
    assert (first.file_version, event.step) == ("brain.Event:2", 2**40)
    assert event.wall_time == pytest.approx(tmp_path.stat().st_mtime, abs=3600)
    assert {value.tag: value.simple_value for value in event.summary.value} == {
        "train/loss": 0.5,
        "valid/logloss": 0.25,
        f"valid/unseen/{'é' * 80}": 3,
    }


def test_a_reader_that_is_following_gets_each_record_once(tmp_path):
    write_events(tmp_path, [record(1)])
    following = loader(tmp_path)
    assert losses(following.Load()) == [(1, 0.5)]
    write_events(tmp_path, [record(1), record(2)], kept=1)
    write_events(tmp_path, [record(1), record(2), record(3)])  # as a resumed run begins
    assert losses(following.Load()) == [(2, 0.5), (3, 0.5)]


def test_a_resumed_run_replaces_what_came_after_its_checkpoint(tmp_path):
    write_events(tmp_path, [record(1), record(2), record(3)])
    write_events(tmp_path, [record(1)])
    assert losses(loader(tmp_path).Load()) == [(1, 0.5)]
    write_events(tmp_path, history := [record(1, 0.25), record(2, 0.125)])
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-2])  # as a crash would leave it
    write_events(tmp_path, history)
    assert losses(loader(tmp_path).Load()) == [(1, 0.25), (2, 0.125)]
