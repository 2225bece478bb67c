"""Names the format of a file that was taken for delimited text, and isn't."""

import itertools
import re

from jctr.data.config import DataConfig
from jctr.data.io import base, lines
from jctr.errors import Error

VOWPAL_WABBIT = (
    "is in Vowpal Wabbit's format, which jctr doesn't read. Convert it to libffm, with a field for "
    "each namespace, or to CSV or Parquet."
)
_BINARY = {rb"ORC[\0-\x08\n\x11]": "ORC", rb"Obj\x01": "Avro", rb"ARROW1\0": "Arrow IPC"}
_START = rb"\s*([-+]?[\d.]+\s+)?(qid:\d+\s+)?"
_ENTRIES = rb"(%s\d+:[-+\d.eE]++\s*+)++(#.*)?"
_TEXT = {
    _START + _ENTRIES % rb"\d+:": "looks like libffm. Set data.format=libffm, or name it .libffm.",
    _START + _ENTRIES % b"": "looks like libsvm. Set data.format=libsvm, or name it .libsvm.",
    rb'\s*\{\s*".*': "looks like JSON Lines. Set data.format=jsonl, or name it .jsonl.",
    rb"([-+]?[\d.]+ +){1,3}[^\s|,;]*(\|[^\s|]+ +[^|\s].*|\| [^|]+)": VOWPAL_WABBIT,
}


def refuse(head: lines.Lines, config: DataConfig, label: str) -> None:
    """Raises if the first line can't be a header, and is a row in some other format."""
    rows = [row[:4096] for _, row in itertools.islice(head.numbered(), 50)]
    for magic, name in _BINARY.items():
        if re.match(magic, head.buffer) and re.search(rb"\0", head.buffer):
            raise Error(f"{head.path} is {name}, which jctr doesn't read. Convert it to Parquet.")
    if b"\0" in rows[0]:
        raise Error(f"{head.path} is not UTF-8 text. Save it as UTF-8, or set data.format.")
    first = next((row for row in rows if not row.startswith(b"#")), b"")
    names = re.split(r"[\t,;|]", base.plain(rows[0].decode(errors="replace")))
    if config.columns is None and config.format == "auto" and base.plain(label) not in names:
        whole = first if len(first) < 4096 else first.rpartition(b" ")[0] or first
        for pattern, problem in _TEXT.items():
            if re.fullmatch(pattern, whole):
                raise Error(f"{head.path} {problem}")
