import tempfile
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jctr.data.features import vocabulary_choice, vocabulary_counts
from jctr.data.features.config import IdSettings
from jctr.data.features.vocabulary_counts import Chunk
from tests.data.helpers import refusal

ids = st.integers(-20, 20) | st.sampled_from([-(2**63), 2**63 - 1, 2**53 + 1])


@settings(max_examples=150)
@given(
    chunks=st.lists(st.tuples(st.sampled_from("ab"), st.lists(ids, max_size=40)), max_size=12),
    held=st.sampled_from([8, 24, 1000]),
    min_count=st.integers(1, 3),
    rows=st.none() | st.integers(1, 6),
)
def test_vocabularies_are_exact_however_little_is_held(chunks, held, min_count, rows):
    want = {}
    for table in {name for name, _ in chunks}:
        seen = Counter(key for name, keys in chunks if name == table for key in keys)
        ranked = sorted(seen, key=lambda key: (-seen[key], key))
        want[table] = [key for key in ranked if seen[key] >= min_count][:rows]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vocabulary_counts, "HELD_IDS", held)
        patch.setattr(vocabulary_counts, "PAGE_IDS", 2)
        got = vocabulary_counts.vocabularies(
            (Chunk.of(name, np.array(keys, np.int64)) for name, keys in chunks),
            dict.fromkeys("ab", IdSettings(min_count=min_count, rows=rows)),
        )
    assert {name: own.keys.tolist() for name, own in got.items()} == want


def rare_ids(chunks):
    rng = np.random.default_rng(0)
    return (Chunk.of("a", np.append(rng.integers(2**62, size=5000), 7)) for _ in range(chunks))


@pytest.mark.parametrize("rule", [IdSettings(), IdSettings(min_count=1, rows=1)])
def test_rare_ids_are_not_all_held_at_once(monkeypatch, rule):
    monkeypatch.setattr(vocabulary_counts, "HELD_IDS", 1 << 15)
    monkeypatch.setattr(vocabulary_choice, "WAITING_IDS", 1 << 11)
    vocabulary_counts.vocabularies(rare_ids(1), {"a": rule})  # compiles
    tracemalloc.start()
    got = vocabulary_counts.vocabularies(rare_ids(200), {"a": rule})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert got["a"].keys.tolist() == [7]
    assert peak < 200 * 5000 * 16 / 4


def test_only_many_ids_need_a_temporary_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(vocabulary_counts, "HELD_IDS", 1 << 15)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert vocabulary_counts.vocabularies(rare_ids(5), {"a": IdSettings()})["a"].keys.tolist() == [
        7
    ]
    assert "Set TMPDIR" in refusal(
        vocabulary_counts.vocabularies, rare_ids(10), {"a": IdSettings()}
    )
