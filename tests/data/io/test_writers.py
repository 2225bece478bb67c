import pyarrow as pa
import pytest

from jctr.data.io.writers import write_tables


def test_tables_are_written_under_one_header(tmp_path):
    write_tables(tmp_path / "a.csv", [pa.table({"p": values}) for values in ([0.5], [0.25, 1.0])])
    assert (tmp_path / "a.csv").read_text() == "p\n0.5\n0.25\n1\n"


def test_a_value_too_wide_for_raw_leaves_no_file(tmp_path):
    with pytest.raises(pa.ArrowInvalid):
        write_tables(tmp_path / "a.bin", [pa.table({"a": [1]}), pa.table({"a": [2**32 + 5]})])
    assert not list(tmp_path.iterdir())
