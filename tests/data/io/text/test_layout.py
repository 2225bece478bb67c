"""Text without a header, and files that are in another format than their names say."""

import pytest

from jctr.data.config import DataConfig
from jctr.data.features.schema import Target
from jctr.data.io import readers
from jctr.data.io.source import Source
from jctr.data.io.text import layout
from tests.data.helpers import cells_of, refusal, source


@pytest.mark.parametrize("columns", ["yabc", "aybc", "abcy"])
@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize(
    ("labels", "classes", "soft"),
    [
        (["1", "-1"], None, False),
        (["True", "False"], None, False),
        (["buy", "skip"], (["skip"], ["buy"]), False),
        (["2.0", "1.0"], (["1"], ["2"]), False),
        (["0.25", "1e-05"], None, True),
    ],
)
def test_a_missing_column_never_shifts_the_others(write, columns, rows, labels, classes, soft):
    values = [{"y": labels[at % 2], "a": f"{at + 5}", "b": "x", "c": "7.5"} for at in range(rows)]
    config = DataConfig(columns=tuple(columns))
    is_label = layout.like_labels(Target(name="y", classes=classes, soft=soft))

    def without(*absent):
        kept = [[row[name] for name in columns if name not in absent] for row in values]
        path = write("a.csv", "".join(",".join(row) + "\n" for row in kept))
        return cells_of(Source.of(readers.open_files(path, "given", config, "y", is_label)), "abc")

    assert without() == without("y") == [[row[name] for name in "abc"] for row in values]
    for name in "abc":
        assert "any column may be the one that is missing" in refusal(without, name)
        assert "2 fields where 4 were expected" in refusal(without, name, "y")


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.txt", "1 3:1 10:0.5\n", "looks like libsvm. Set data.format=libsvm"),
        ("a.txt", "# by a script\n-1 qid:4 3:1e-2\n", "looks like libsvm"),
        ("a.txt", "1 0:3:1 1:10:0.5\n", "looks like libffm. Set data.format=libffm"),
        ("a.log", '{"y": 1, "a": 2}\n', "looks like JSON Lines. Set data.format=jsonl"),
        ("a.txt", "-1 |user a b |ad c:0.5\n", "Vowpal Wabbit"),
        ("a.txt", "1 2.0 'tag| price:0.5\n", "Vowpal Wabbit"),
        ("a.svm", "1 |f 3:1\n", "Vowpal Wabbit"),
        ("a.vw", "1 |f 3:1\n", "Vowpal Wabbit"),
        ("part-0", b"Obj\x01\x04\x00", "is Avro"),
        ("a.orc", b"ORC", "doesn't open .orc files"),
    ],
)
def test_another_format_is_named(write, name, content, problem):
    assert problem in refusal(source, write(name, content))
