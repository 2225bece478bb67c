"""Respells numbers that have decimal commas or thousands marks, as `1.234,5` and `1'234.5` do.

Most can be read in only one way. One like `3.185` takes the decimal mark of its column, or else
that of the file's other columns.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from jctr.data.io import base, cells
from jctr.data.io.block import Block

_GAPS = " '\u00a0\u2009\u202f\u2019"
_MINUS = "\u2212"
_ODD_BYTES = [mark.encode()[-1:] for mark in f",{_GAPS}{_MINUS}"]
_OTHER = {".": ",", ",": "."}
_AMBIGUOUS = (
    "may have a decimal mark or a thousands mark, and the file doesn't show which. Set "
    'data.decimal to "." or ",", whichever is its decimal mark.'
)


class _Unsettled(cells.BadCell):
    """A number that could be read in two ways, or only against `data.decimal`."""

    def __init__(self, rows: pa.Array, problem: str, either_way: pa.Array) -> None:
        super().__init__(pc.index(rows, True).as_py(), problem)
        self.either_way = either_way


def loosely(block: Block, name: str) -> pa.Array:
    """`block.numerals` under some reading, which is enough to tell whether a column is numbers."""
    try:
        return block.numerals(name)
    except _Unsettled as unsettled:
        return unsettled.either_way


@dataclasses.dataclass(frozen=True)
class Marks:
    """What is known of one file's decimal mark."""

    stated: str | None = "."
    usual: str | None = "."
    """The one to assume if nothing speaks against it."""
    sample: Callable[[], Mapping[str, pa.Array]] = dict
    """The first rows of any columns that may show it, by their plain names."""

    @functools.cached_property
    def _by_column(self) -> dict[str, set[str]]:
        return {name: _shown(_words(column)) for name, column in self.sample().items()}

    @functools.cached_property
    def _of_file(self) -> set[str]:
        return {self.stated} if self.stated else set().union(*self._by_column.values())

    @property
    def are_plain(self) -> bool:
        """Whether a column of only digits, signs and points is to be read as Python would."""
        return self._of_file == {"."} or (self.usual == "." and not self._of_file)

    def respelt(self, name: str, column: pa.Array) -> pa.Array:
        """The column with its numbers as Python writes them, and other cells as they are."""
        words = _words(column)
        data = bytes(words.buffers()[2] or b"")
        if not any(byte in data for byte in _ODD_BYTES) and (b"." not in data or self.are_plain):
            return column
        fits = {mark: _fits(words, mark) for mark in _OTHER}
        both = pc.and_(*fits.values())
        marked = {mark: pc.and_(both, pc.match_substring(words, mark)) for mark in _OTHER}
        needed = [mark for mark in _OTHER if marked[mark].true_count]
        mark = self.stated or (self._mark(name, words, needed) if needed else ".")
        for each in _OTHER[mark or "."], mark or ".":  # the second has the last word
            plain = pc.replace_substring_regex(words, f"[{_GAPS}{_OTHER[each]}]", "")
            plain = pc.replace_substring(pc.replace_substring(plain, each, "."), _MINUS, "-")
            column = pc.if_else(fits[each], plain.view(column.type), column)
        if mark is None:
            raise _Unsettled(pc.or_(*marked.values()), _AMBIGUOUS, column)
        if self.stated and (bad := pc.and_not(fits[_OTHER[mark]], fits[mark])).true_count:
            problem = f"is not a number under data.decimal={mark!r}. Correct one or the other."
            raise _Unsettled(bad, problem, column)
        return column

    def _mark(self, name: str, words: pa.Array, needed: list[str]) -> str | None:
        """The decimal mark of a column in which those that are `needed` could be either kind."""
        own = _shown(words) | self._by_column.get(base.plain(name), set())
        if not own and needed == [self.usual] and self._of_file != {","}:
            return "."
        if not own and self.usual in needed and self._of_file == {","}:
            return None  # commas in an ordinary file are as likely to be those of lists
        shown = own or self._of_file
        return min(shown) if len(shown) == 1 else None


def _words(column: pa.Array) -> pa.Array:
    """Text that isn't UTF-8 matches no pattern, and is refused when its cell is read."""
    return pc.ascii_trim_whitespace(column.view(pa.large_string()))


def _fits(words: pa.Array, mark: str) -> pa.Array:
    """Which are numbers if `mark` is the decimal one. Groups are of three, or as in India."""
    thousands = (rf"[1-9]\d{{0,2}}(?:[{gap}]\d{{3}})+" for gap in (_OTHER[mark], _GAPS))
    lakhs = [r"[1-9]\d?(?:,\d\d)+,\d{3}"] if mark == "." else []
    grouped = rf"(?:{'|'.join([*thousands, *lakhs])})(?:[{mark}]\d+)?"
    whole = rf"(?:\d*[{mark}])?\d+(?:[eE][-+]?\d+)?"
    return pc.match_substring_regex(words, rf"^[-+{_MINUS}]?(?:{grouped}|{whole})$")


def _shown(words: pa.Array) -> set[str]:
    """The decimal marks that a column's cells prove, unless it has dates, lists or the like."""
    fits = {mark: _fits(words, mark) for mark in _OTHER}
    if pc.and_not(pc.match_substring_regex(words, r"\d"), pc.or_(*fits.values())).true_count:
        return set()
    return {mark for mark in _OTHER if pc.and_not(fits[mark], fits[_OTHER[mark]]).true_count}
