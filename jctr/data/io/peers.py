"""The processes of a job, among which a pass over the data is shared out."""

import contextlib
import dataclasses
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

from jctr.errors import Error

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Peers:
    rank: int = 0
    count: int = 1
    gather: Callable[[Any], list[Any]] = lambda own: [own]
    """Each process's object. All must call it in the same order, from their main thread."""

    def shared(
        self, work: Callable[[Sequence[int]], Generator[T, None, None]], numbers: Sequence[int]
    ) -> Generator[T, None, None]:
        """The result for each of some ascending numbers, of which `work` is given a share.

        A number always goes to the same process. Bad input is raised in all of them, in its turn.
        """
        rounds: dict[int, list[int]] = {}
        for number in numbers:
            rounds.setdefault(number // self.count, []).append(number % self.count)
        own = work([number for number in numbers if number % self.count == self.rank])
        with contextlib.closing(own):
            for ranks in (*rounds.values(), []):  # a reader makes its last checks as it ends
                try:
                    result: Any = next(own, None) if self.rank in ranks or not ranks else None
                except Error as error:
                    result = Error(str(error))
                found = self.gather(result)
                for failure in (each for each in found if isinstance(each, Error)):
                    raise failure
                yield from (found[rank] for rank in ranks)
