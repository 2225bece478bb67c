"""Gets a run's rows to where training reads them, and has its programs compiled meanwhile."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax

from jctr._util import buffers, console
from jctr.api import plan
from jctr.api.prepare import assemble
from jctr.api.splits import Data, Opened
from jctr.data.features import pretrained
from jctr.data.features.fitting import provisional
from jctr.data.loader import shuffling
from jctr.kernels.cache import remembered
from jctr.training.devices import precompile, resident
from jctr.training.devices.memory import Needs
from jctr.training.state import Spec

Later = Callable[[Callable[[], object]], object]


def compiler() -> contextlib.AbstractContextManager[Later]:
    """A CPU has no cores to spare for one, and several processes must do things in one order."""
    if jax.default_backend() == "cpu" or jax.process_count() > 1:
        return contextlib.nullcontext(lambda _: None)
    return precompile.in_background()


def rehearse(later: Later, opened: Opened, model: nn.Module, **own: Any) -> None:
    """Compiles the step for tables of any size, while the vocabulary is being counted.

    Only the tables' sizes then differ from the real step's, whose kernels and products are ready.
    """

    def compile_step() -> None:
        rules = plan.table_settings(opened.config)
        encoding = provisional(opened.config.features, opened.columns, rules)
        with console.verbosity(False):
            precompile.programs(*assemble(opened, encoding, model, **own), steps=0)

    # With its kernels cached, tracing would only take the GIL from the threads that count.
    sections = opened.config.model_dump_json(
        include={"features", "embedding", "model", "precision"}
    )
    question = f"{sections} {opened.config.train.batch_size} {jax.devices()[0].device_kind}"

    plain = not any(column.listed or column.width for column in opened.columns.values())
    plain &= not pretrained.paths(opened.config.features)
    # With several devices, sizing the buffers would read the rows.
    if plain and jax.device_count() == 1 and opened.splits["train"].rows > shuffling.WINDOW_ROWS:
        later(lambda: remembered("rehearsals", question, compile_step))


def load(later: Later, spec: Spec, data: Data, needs: Needs, steps: int) -> Data:
    """Encodes every split, so that a bad cell is met now, when no training can be lost to it."""
    if not (cached := spec.layout.on_host):  # or the host turns each batch's ids into slots
        later(lambda: precompile.programs(spec, data, steps))
    train, mesh, loaded = data.splits["train"], spec.layout.mesh, {}
    for other in {source.parsed for source in data.splits.values()} - {train.parsed}:
        other.keep(train.parsed.wanted)  # it has no room, but these loops are compiled already
    repeated = [split for split in ("train", "valid") if split in data.splits]
    if data.is_large("train") and not cached and resident.fits(data, repeated, _room(data, needs)):
        loaded = {split: resident.load(mesh, data, split) for split in repeated}
    elif data.mixes("train") or not train.files[0].features:
        data.keep("train", shared=True)
    else:  # in file order, a format that states its features is as quick to read again
        first = train.first_block(data.encoding.schema.columns(labelled=True))
        data.encoding.encode(first, labelled=True)
    for split in ("valid", "test"):
        if split in data.splits and split not in loaded:
            data.keep(split, shared=True)
    for source in data.splits.values():
        source.parsed.keep(None)
    buffers.release()
    return dataclasses.replace(data, resident=loaded)


def _room(data: Data, needs: Needs) -> float:
    if (stated := data.config.data.device_gib) is not None:
        return stated * 2**30
    on_host = jax.default_backend() == "cpu"
    return 0 if on_host or needs.available is None else (needs.available - needs.total) / 2
