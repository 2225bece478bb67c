"""What a step needs: a static `Spec`, and a `State` of arrays."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import optax
from flax import struct
from jaxtyping import Array, Bool, Float, Int32, UInt32

from jctr.embedding.dynamic.admission import Ids, Turnover
from jctr.embedding.layout import Layout
from jctr.embedding.optimizers import Decaying
from jctr.embedding.store import FirstRows
from jctr.embedding.tables import Tables
from jctr.kernels.launch import cuda_capability
from jctr.models.ensemble import Ensemble
from jctr.models.inputs import Projection, WithInputs
from jctr.models.sequences import Sequence
from jctr.precision import Policy
from jctr.precision.scaling import LossScale
from jctr.training.heads import LOG_LOSS, Head
from jctr.training.heads import Loss as Loss
from jctr.training.optimizer import OptimizerConfig


class Prior(NamedTuple):
    """What is known before the first step, and goes into the state to keep it out of programs."""

    base_logit: float | tuple[float, ...] = 0.0
    """That of the click rate. With several labels, each one's output in a constant model."""
    batch_weight: float = 1.0
    """The weight of an average full batch."""
    epochs: float = 0.0
    """The share of an epoch that a step is."""
    decay: float = 0.0
    table_rate: float = 1.0


class Pace(NamedTuple):
    """Numbers that would otherwise be compiled in, and which differ from run to run."""

    table_rate: Float[Array, ""]
    """A factor on the tables' learning rates."""
    decay: Decaying


class Calibration(NamedTuple):
    """Training fits z = `base` + the model's output. A row scores `scale` z + `shift`."""

    base: Float[Array, "*labels"]
    scale: Float[Array, "*labels"]
    shift: Float[Array, "*labels"]
    earlier_scale: Float[Array, "*labels"]
    """That of the model which a warm start began from, or else 0."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """Everything that decides what is compiled. It is hashable, and holds no vocabulary."""

    model: nn.Module
    layout: Layout
    fields: tuple[str, ...]
    heads: tuple[Head, ...] = (Head("label"),)
    sequences: tuple[Sequence, ...] = ()
    """Those of the fields that are ordered lists."""
    projections: tuple[Projection, ...] = ()
    first_rows: FirstRows = ()
    members: int = 1
    """How many models share the tables' rows, side by side."""
    dense_inputs: int
    optimizer: OptimizerConfig
    transformation: optax.GradientTransformation | None = None
    """The user's own optimizer, in place of the one that `optimizer` names."""
    loss: Loss = LOG_LOSS
    precision: Policy = dataclasses.field(default_factory=Policy)
    loss_scale: float | None = None
    """In float16, a fixed factor on the loss, or None for one that adapts."""
    penalty: Callable[[Any], Float[Array, ""]] | None = None
    """From the dense weights to a term of the loss."""
    logit_offset: float = 0.0
    """What scoring adds to the first label's logit, to undo negative sampling."""
    prior: Prior | None = None
    """None leaves the model's output as it is, and divides each batch's loss by its own weight."""
    algorithm_search: bool = False
    """Whether tracing a training step times the ways to run its fused layers."""

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        """`jit` hashes a spec at every call, which for 40 tables can take longer than the step."""
        return hash(tuple(getattr(self, field.name) for field in dataclasses.fields(self)))

    @property
    def capability(self) -> int | None:
        """The CUDA compute capability of the devices, if they have one."""
        return cuda_capability(self.layout.mesh.devices.flat[0])

    @property
    def network(self) -> nn.Module:
        """The model, behind any layers that its inputs need, with an output for each label."""
        layers = self.projections, self.sequences
        one = WithInputs(self.model, *layers) if any(layers) or len(self.heads) > 1 else self.model
        return Ensemble(one, self.members) if self.members > 1 else one


@struct.dataclass
class State:
    """Everything that training changes."""

    step: Int32[Array, ""]
    params: Any
    """The model's dense weights."""
    average: Any
    """Their moving average, or None if it is turned off."""
    collections: dict[str, Any]
    """The model's other variables, such as batch statistics."""
    optimizer: Any
    tables: Tables
    key: UInt32[Array, " words"]
    rate_scale: Float[Array, ""]
    """The factor by which plateaus have lowered the learning rate."""
    loss_scale: LossScale | None = None
    """None unless the compute type is float16."""
    ids: Ids | None = None
    """The keys of dynamic tables, if there are any."""
    calibration: Calibration | None = None
    batch_weight: Float[Array, ""] | None = None
    """What divides every batch's loss, so that a row counts the same whatever its neighbours."""
    pace: Pace | None = None


@struct.dataclass
class Info:
    """What a step reports."""

    loss: Float[Array, ""]
    """The weighted mean over the batch, before the update."""
    learning_rate: Float[Array, ""]
    extra_rounds: Int32[Array, ""]
    """How many further exchanges sharded tables needed because a buffer was full."""
    skipped: Bool[Array, ""]
    """Whether a gradient overflowed float16, so that the step changed no weight."""
    ids: Turnover | None = None
    """The size, admissions, evictions and refusals of each dynamic table."""
