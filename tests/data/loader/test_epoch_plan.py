from hypothesis import given
from hypothesis import strategies as st

from jctr.data.loader.epoch_plan import EpochPlan


def rows(runs):
    return [(chunk, row) for chunk, start, stop in runs.tolist() for row in range(start, stop)]


@given(st.lists(st.integers(1, 30), min_size=1), st.integers(1, 70), st.booleans(), st.data())
def test_batches_and_their_shares_hold_every_row_once(sizes, batch_size, mixed, data):
    plan = EpochPlan.of(sizes, batch_size, mixed=mixed)
    batches = [rows(plan.runs(range(n, n + 1), range(batch_size))) for n in range(len(plan))]
    drawn = [row for batch in batches for row in batch]
    in_order = [(chunk, row) for chunk, size in enumerate(sizes) for row in range(size)]
    assert drawn == in_order
    assert all(len(batch) == batch_size for batch in (batches[1:] if mixed else batches[:-1]))

    first, low = (data.draw(st.integers(0, count - 1)) for count in (len(plan), batch_size))
    share = range(low, data.draw(st.integers(low + 1, batch_size)))
    own = [rows(plan.runs(range(n, n + 1), share)) for n in range(first, len(plan))]
    assert own == [batch[share.start : share.stop] for batch in batches[first:]]
    assert rows(plan.runs(range(first, len(plan)), share)) == [row for b in own for row in b]
    assert plan.first_chunk(first) == batches[first][0][0]
