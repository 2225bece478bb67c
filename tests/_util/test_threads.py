import functools
import itertools
import threading

import pytest

from jctr._util.threads import in_any_order, run_ahead


def test_results_keep_their_order_when_tasks_finish_out_of_it():
    second_done = threading.Event()
    tasks = [lambda: second_done.wait(10) and "first", lambda: second_done.set() or "second"]
    assert list(run_ahead(tasks, threads=2, ahead=2)) == ["first", "second"]


def test_work_runs_a_bounded_way_ahead_and_its_source_is_closed():
    drawn, closed = [], threading.Event()

    def tasks():
        try:
            for number in itertools.count():
                drawn.append(number)
                yield functools.partial(int, number)
        finally:
            closed.set()

    results = run_ahead(tasks(), threads=2, ahead=3)
    assert list(itertools.islice(results, 5)) == [0, 1, 2, 3, 4]
    results.close()
    assert closed.wait(10)
    assert len(drawn) <= 5 + 3 + 1


def test_a_failure_to_draw_a_task_surfaces_after_earlier_results():
    results = run_ahead((functools.partial(int, 6 // n) for n in (3, 2, 0)), threads=2, ahead=4)
    assert [next(results), next(results)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_items_are_taken_in_any_order_and_an_error_spares_those_before_it():
    take = in_any_order((6 // n for n in (1, 2, 3, 0, 6)), [0, 2, 3, 4])
    assert take(2) == 2
    for place in 4, 3:
        with pytest.raises(ZeroDivisionError):
            take(place)
    assert take(0) == 6
