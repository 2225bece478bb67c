"""A scored hash table from 64-bit keys to rows, with HierarchicalKV's operations.

Every operation is pure: it returns the new table and leaves the old one valid. Inside a `jit` that
donates the table, it works in place.
"""

from jctr.kv.access import assign, assign_scores, assign_values, contains, erase, find, find_scores
from jctr.kv.files import load, load_hkv, save, save_hkv
from jctr.kv.index import Status
from jctr.kv.inserting import accum_or_assign, find_or_insert, insert_and_evict, insert_or_assign
from jctr.kv.scanning import (
    Page,
    erase_if,
    erase_if_v2,
    export_batch,
    export_batch_if,
    export_batch_if_v2,
    size_if,
)
from jctr.kv.table import Table, clear, create, grow, load_factor, reserve, set_global_epoch, size
from jctr.kv.wide import Wide, keys

__all__ = [
    "Page",
    "Status",
    "Table",
    "Wide",
    "accum_or_assign",
    "assign",
    "assign_scores",
    "assign_values",
    "clear",
    "contains",
    "create",
    "erase",
    "erase_if",
    "erase_if_v2",
    "export_batch",
    "export_batch_if",
    "export_batch_if_v2",
    "find",
    "find_or_insert",
    "find_scores",
    "grow",
    "insert_and_evict",
    "insert_or_assign",
    "keys",
    "load",
    "load_factor",
    "load_hkv",
    "reserve",
    "save",
    "save_hkv",
    "set_global_epoch",
    "size",
    "size_if",
]
