"""Where each table lies. Tables that are alike are stacked, so that they share one gather and one
update. A row's address is its device times the rows on a device, plus its row there."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jctr.embedding.dynamic.directory import Directory, KeySpace
from jctr.embedding.optimizers import DECAYED_AT, SparseOptimizer
from jctr.errors import Error
from jctr.routing.mesh import REPLICATED, SHARDED, Route

MAX_ADDRESS = 2**31 - 1
REPLICATED_ROWS_ACROSS_NODES = 1000
REPLICATED_ROWS_IN_A_NODE = 8000
_MOST_SPARE_BYTES = 256 << 20
_WHOLE = "replicated", "host"

Role = Literal["embedding", "first_order"]
Placement = Literal["auto", "replicated", "rows", "table", "host"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableSpec:
    """A logical table, as a checkpoint knows it."""

    name: str
    role: Role = "embedding"
    rows: int
    dim: int
    dtype: str = "float32"
    fields: tuple[int, ...]
    """The fields that read it, numbered through `Batch.keys` and on through `Batch.lists`."""
    optimizer: SparseOptimizer
    l2: float = 0.0
    init_scale: float = 0.0
    placement: Placement = "auto"
    cache_rows: int | None = None
    """If it lies on the host, how many of its rows the devices hold. None is as many as fit."""
    decays: bool = False
    dynamic: bool = False
    """Whether a key space of the same name hands out its rows."""
    counted: bool = False
    """Whether its size comes from the data, so that tomorrow's will differ a little."""


@dataclasses.dataclass(frozen=True)
class Placed:
    """A table whose rows are dealt in turn to `spread` devices, beginning with `device`."""

    table: TableSpec
    device: int
    spread: int
    start: int
    """Its first row on each of those devices."""

    @property
    def place(self) -> tuple[int, int, int]:
        return self.device, self.spread, self.start


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stack:
    """Tables of one role, width and optimizer, held as one array."""

    placed: tuple[Placed, ...]
    first_list: int
    """The number of the batch's first list field."""
    shards: int
    """1 if every device holds the whole stack."""
    shard_rows: int
    capacities: tuple[int, int] = (0, 0)
    """If sharded: the keys for one owner that a device, and then a relay, sends in a round."""

    @property
    def like(self) -> TableSpec:
        """Any one of the tables, for what they have in common."""
        return self.placed[0].table

    @property
    def on_host(self) -> bool:
        """Whether its arrays are NumPy's, of which the devices have only a cache."""
        return self.like.placement == "host"

    @property
    def widths(self) -> dict[str, int]:
        stamps = {DECAYED_AT: self.like.dim} if self.like.decays else {}
        return self.like.optimizer.widths(self.like.dim) | stamps

    @property
    def dtypes(self) -> dict[str, np.dtype]:
        return dict.fromkeys(self.widths, np.dtype("float32")) | {
            "weights": np.dtype(self.like.dtype)
        }

    @property
    def row_bytes(self) -> dict[str, int]:
        return {name: width * self.dtypes[name].itemsize for name, width in self.widths.items()}

    @property
    def partition(self) -> PartitionSpec:
        return SHARDED if self.shards > 1 else REPLICATED

    @property
    def readers(self) -> dict[int, Placed]:
        """By field, in order, the table that it reads."""
        return dict(
            sorted({f: placed for placed in self.placed for f in placed.table.fields}.items())
        )

    @property
    def lists(self) -> list[int]:
        """Which of the batch's lists read this stack."""
        return [field - self.first_list for field in self.readers if field >= self.first_list]

    def address(self, rows: Any, device: Any, spread: Any, start: Any) -> Any:
        """The addresses of table rows, given their tables' places. For NumPy or JAX."""
        if self.shards == 1:
            return start + rows
        return (device + rows % spread) % self.shards * self.shard_rows + start + rows // spread

    def places(self, fields: Sequence[int]) -> np.ndarray:
        """The device, spread and start for each field. A field of another stack has spread 0."""
        readers = self.readers
        places = [readers[f].place if f in readers else (0, 0, 0) for f in fields]
        return np.array(places, np.int32).reshape(-1, 3).T


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """Everything static about the tables."""

    stacks: tuple[Stack, ...]
    mesh: Mesh
    route: Route = "flat"
    kernel_capability: int | None = None
    """The compute capability that kernels are compiled for, or None for their XLA twins."""
    dtype: str = "float32"
    """The compute type."""
    directories: tuple[Directory, ...] = ()
    sketch_size: int = 0

    @property
    def key_spaces(self) -> dict[str, KeySpace]:
        """The dynamic tables, by name."""
        return {s.name: s for directory in self.directories for s in directory.spaces}

    @property
    def on_host(self) -> list[TableSpec]:
        """The tables that lie in host memory."""
        return [placed.table for stack in self.stacks if stack.on_host for placed in stack.placed]

    def resized(self, spaces: Mapping[str, KeySpace]) -> "Layout":
        """This layout with some dynamic tables at other sizes."""
        stacks: list[Stack] = []
        for stack in self.stacks:
            tables = [
                dataclasses.replace(table, rows=space.reserved + space.slots)
                if (space := spaces.get(table.name))
                else table
                for table in (placed.table for placed in stack.placed)
            ]
            for new in _stacks(tables, stack.first_list, self.mesh.size):
                stacks.append(dataclasses.replace(new, capacities=stack.capacities))
        directories = tuple(directory.resized(spaces) for directory in self.directories)
        return dataclasses.replace(self, stacks=tuple(stacks), directories=directories)

    def cached(self, slots: Mapping[str, int]) -> "Layout":
        """This layout with each table on the host replaced by that many rows on every device."""

        def cache(stack: Stack) -> Stack:
            tables = (placed.table for placed in stack.placed)
            fixed: Any = {"placement": "replicated", "counted": False}
            own = [dataclasses.replace(t, rows=slots[t.name], **fixed) for t in tables]
            return _stack(own, stack.first_list, 1)

        stacks = tuple(cache(stack) if stack.on_host else stack for stack in self.stacks)
        return dataclasses.replace(self, stacks=stacks)

    def rows_dtype(self, stack: Stack) -> str:
        """A linear term is summed straight into the logit, so it isn't rounded."""
        return self.dtype if stack.like.role == "embedding" else "float32"


def stack_tables(
    tables: Sequence[TableSpec], first_list: int, nodes: int, local: int
) -> tuple[Stack, ...]:
    """Chooses the placement of each table that leaves it open, and stacks those that are alike."""
    groups: dict[object, list[TableSpec]] = defaultdict(list)
    for table in tables:
        table = dataclasses.replace(table, placement=_placement(table, nodes, local))
        where = table.placement if table.placement in _WHOLE else "sharded"
        training = table.optimizer, table.l2, table.decays
        groups[table.role, table.dim, table.dtype, training, where].append(table)
    return tuple(
        stack for group in groups.values() for stack in _stacks(group, first_list, nodes * local)
    )


def _placement(table: TableSpec, nodes: int, local: int) -> Any:
    if nodes * local == 1 and table.placement != "host":
        return "replicated"
    if table.placement != "auto":
        return table.placement
    small = REPLICATED_ROWS_ACROSS_NODES if nodes > 1 else REPLICATED_ROWS_IN_A_NODE
    return "replicated" if table.rows <= small and not table.dynamic else "rows"


def _stacks(tables: Sequence[TableSpec], first_list: int, devices: int) -> list[Stack]:
    """One stack, or several if its addresses would pass int32."""
    stack = _stack(tables, first_list, 1 if tables[0].placement in _WHOLE else devices)
    if stack.shards * stack.shard_rows <= MAX_ADDRESS:
        return [stack]
    if len(tables) == 1:
        raise Error(
            f"Table {tables[0].name!r} has {tables[0].rows:,} rows, too many to address on "
            f"{devices} devices as it is placed. Use `placement: rows`, or fewer `rows`."
        )
    half = len(tables) // 2
    return _stacks(tables[:half], first_list, devices) + _stacks(tables[half:], first_list, devices)


def _stack(tables: Sequence[TableSpec], first_list: int, shards: int) -> Stack:
    placed: list[Placed] = []
    used = np.zeros(shards, int)
    for table in (table for table in tables if table.placement != "table"):
        # Each table starts on another device, since its first rows are its most frequent.
        placed.append(Placed(table, len(placed) % shards, shards, int(used[0])))
        used += -(-table.rows // shards)
    whole = (table for table in tables if table.placement == "table")
    for table in sorted(whole, key=lambda table: -table.rows):
        device = int(used.argmin())
        placed.append(Placed(table, device, 1, int(used[device])))
        used[device] += table.rows
    stack = Stack(
        placed=tuple(placed), first_list=first_list, shards=shards, shard_rows=int(used.max())
    )
    return _with_room(stack) if shards == 1 and any(table.counted for table in tables) else stack


def _with_room(stack: Stack) -> Stack:
    """Rounds its rows up to 2 or 3 times a power of two, so that few sizes are ever compiled."""
    most = _MOST_SPARE_BYTES // sum(stack.row_bytes.values())
    step = 1 << max(min(stack.shard_rows // 2, most), 1).bit_length() - 1
    return dataclasses.replace(stack, shard_rows=-(-stack.shard_rows // step) * step)
