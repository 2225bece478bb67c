"""Turns dynamic tables into vocabularies, which score the same and need no hash table."""

import dataclasses

import numpy as np

from jctr.data.features.encoding import Encoding
from jctr.embedding.layout import stack_tables
from jctr.training.state import Spec, State
from jctr.training.storage import snapshot


def convert(spec: Spec, state: State, encoding: Encoding) -> tuple[Spec, State, Encoding]:
    """The same model for scoring, with no dynamic table."""
    layout, spaces = spec.layout, spec.layout.key_spaces
    if not spaces:
        return spec, state, encoding
    arrays = snapshot.take(spec, state)
    keys = {name: snapshot.keys_of(arrays, name).keys for name in spaces}
    for path, rows in arrays.items():
        if path[0] == "tables" and path[2] in spaces:  # a vocabulary's reserved rows come last
            arrays[path] = np.roll(rows, -spaces[path[2]].reserved, axis=0)
    tables = [
        dataclasses.replace(
            table, rows=spaces[table.name].reserved + len(keys[table.name]), dynamic=False
        )
        if table.dynamic
        else table
        for table in (placed.table for stack in layout.stacks for placed in stack.placed)
    ]
    stacks = stack_tables(tables, layout.stacks[0].first_list, *layout.mesh.devices.shape)
    room = max(stack.capacities for stack in layout.stacks)
    stacks = tuple(dataclasses.replace(s, capacities=room) if s.shards > 1 else s for s in stacks)
    static = dataclasses.replace(layout, stacks=stacks, directories=(), sketch_size=0)
    spec, state = snapshot.restore(dataclasses.replace(spec, layout=static), arrays, "The state")
    return spec, state, _with_vocabularies(encoding, keys)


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
