import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.helpers import encode, identity, refusal, source
from tests.data.io.hugectr.hugectr_bytes import draw, norm, read_back

TABLE = {"user": [3, 1], "junk": ["a", "b"], "tags": [[0, 2], []], "x": [0.5, 2], "click": [1, 0]}
ROLES = {"labels": [4], "conts": [3], "cats": [0, 2]}


@pytest.fixture
def parquet_list(tmp_path, write):
    def make(roles=ROLES):
        pq.write_table(pa.table(TABLE), tmp_path / "0.parquet")
        listed = {role: [{"col_name": "?", "index": n} for n in at] for role, at in roles.items()}
        write("_metadata.json", json.dumps(listed))
        return write("_file_list.txt", f"1\n{tmp_path / '0.parquet'}\n")

    return make


def test_paths_start_at_the_working_directory_or_else_beside_the_list(tmp_path, write, monkeypatch):
    monkeypatch.chdir(tmp_path)
    here, beside, shadowed = (draw(2, seed=seed) for seed in range(3))
    for name, samples in {"a.data": here, "set/b.data": beside, "set/a.data": shadowed}.items():
        write(name, norm(samples))
    assert read_back(write("set/list.txt", "2\r\nb.data\r\n./a.data")) == beside + here


@pytest.mark.parametrize("form", ["\ufeff1\r\n{}\r\n", "1\r{}\r", "\n 1 \n\n {} \n\n"])
def test_a_list_as_editors_save_it(write, form):
    path = write("list.txt", form.format(write("a.data", norm(samples := draw(2)))))
    assert read_back(path) == samples


def test_a_list_of_files_with_any_name_needs_the_format(write):
    path = write("list", f"1\n{write('part', norm(samples := draw(2)))}\n")
    assert read_back(path, format="norm") == samples


def test_paths_beyond_the_count_are_left_out_with_a_warning(write, capsys):
    path = write("list.txt", f"1\n{write('a.data', norm(samples := draw(2)))}\nb.data\n")
    assert read_back(path) == samples
    assert f"warning: {path} counts 1 of its 2 paths" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("99999999999\na.data\n", "line 1: the count is 99,999,999,999, and 1 paths follow"),
        ("0\n", "line 1: the count is 0"),
        ("1\n\nnowhere.data\n", "line 3: no file at nowhere.data"),
    ],
)
def test_a_bad_list(write, text, problem):
    assert f"list.txt, {problem}" in refusal(source, write("list.txt", text), format="norm")


def test_text_named_like_norm_is_still_text(write):
    assert source(write("adult.data", "y,age\n1,30\n")).files[0].columns == ("y", "age")


def test_parquet_columns_are_chosen_by_index(parquet_list):
    assert read_back(parquet_list()) == [([1], [0.5], [[3], [0, 2]]), ([0], [2], [[1], []])]
    assert encode(parquet_list()).dense.tolist() == [[0.5], [2]]


def test_slot_sizes_offset_the_keys(parquet_list):
    path = parquet_list(ROLES | {"cats": [0, 2, 0]})
    keys = [slots for _, _, slots in read_back(path, slot_sizes=[4, 2**33, 4])]
    assert keys == [[[3], [4, 6], [2**33 + 7]], [[1], [], [2**33 + 5]]]
    batch = encode(path, config={"slot_sizes": [4, 6, 4]}, categorical=[identity("C3")])
    assert batch.keys.tolist() == [[13], [11]]


def test_bad_parquet_sets(parquet_list, tmp_path):
    assert "names column 7" in refusal(source, parquet_list(ROLES | {"conts": [7]}))
    assert "_metadata.json, labels: Field required" in refusal(source, parquet_list({}))
    assert "has 2 slots, but 3 sizes" in refusal(source, parquet_list(), slot_sizes=[1, 2, 3])
    assert "only to Raw and to lists" in refusal(source, tmp_path / "0.parquet", slot_sizes=[1])
    words = parquet_list(ROLES | {"cats": [1]})
    assert "column 'C1': 'a' is not an integer" in refusal(read_back, words, slot_sizes=[1])
    (tmp_path / "_metadata.json").unlink()
    assert "_metadata.json can't be read" in refusal(source, words)
