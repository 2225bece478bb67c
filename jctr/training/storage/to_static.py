"""A model as it leaves its run. Dynamic tables become vocabularies, which score the same."""

import dataclasses
from typing import NamedTuple

import numpy as np

from jctr.checkpoint.rows import Rows
from jctr.data.features.encoding import Encoding
from jctr.embedding import store
from jctr.embedding.dynamic import host_keys
from jctr.embedding.layout import stack_tables
from jctr.training.forward import Variables
from jctr.training.state import Spec, State
from jctr.training.step import scoring_variables
from jctr.training.storage import snapshot


class Static(NamedTuple):
    spec: Spec
    """For scoring, with no dynamic table."""
    variables: Variables
    weights: dict[tuple[str, str], Rows]
    """By role and table, every row in order. They are read from the state, which isn't copied."""
    encoding: Encoding


def convert(spec: Spec, state: State, encoding: Encoding) -> Static:
    """Every process must call this."""
    layout = (spec := snapshot.for_scoring(spec)).layout
    keyed, in_use = host_keys.to_host(layout, state.ids.directories if state.ids else ())
    spaces, keys = layout.key_spaces, {name: own.keys for name, own in keyed.items()}
    # A vocabulary's reserved rows come last.
    in_use = {name: np.roll(rows, -spaces[name].reserved) for name, rows in in_use.items()}
    found = store.read(layout, state.tables, "all", in_use)
    weights = {(role, name): rows for (_, role, name, _), rows in found.items()}
    if not spaces:
        return Static(spec, scoring_variables(state), weights, encoding)
    tables = [
        dataclasses.replace(
            table, rows=spaces[table.name].reserved + len(keys[table.name]), dynamic=False
        )
        if table.dynamic
        else table
        for table in (placed.table for stack in layout.stacks for placed in stack.placed)
    ]
    stacks = stack_tables(tables, layout.stacks[0].first_list, *layout.mesh.devices.shape)
    static = dataclasses.replace(layout, stacks=stacks, directories=(), sketch_size=0)
    spec = dataclasses.replace(spec, layout=static)
    return Static(spec, scoring_variables(state), weights, _with_vocabularies(encoding, keys))


def _with_vocabularies(encoding: Encoding, keys: dict[str, np.ndarray]) -> Encoding:
    schema, tables, fields = encoding.schema, [], []
    for table in schema.tables:
        count = len(keys.get(table.name, ()))
        own = {"ids": "vocabulary", "id_rows": count, "rows": table.rows + count}
        tables.append(table.model_copy(update=own) if table.name in keys else table)
    for field in schema.fields:
        missing_row = field.missing_row + len(keys.get(field.table, ()))
        moved = {"missing_row": missing_row, "rare_row": missing_row + 1}
        fields.append(field.model_copy(update=moved) if field.table in keys else field)
    schema = schema.model_copy(update={"tables": tuple(tables), "fields": tuple(fields)})
    return Encoding(schema, {**encoding.vocabularies, **keys}, counts=encoding.counts)
