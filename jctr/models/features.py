"""What a model is given."""

import dataclasses
import functools

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float

from jctr.errors import Error, suggest
from jctr.kernels import interaction
from jctr.models.fusion import Kernels
from jctr.precision import rewrite
from jctr.precision.policy import Level
from jctr.routing.mesh import REPLICATED, SHARDED, per_device

INTERACTION = "interaction"
"""The path by which a precision policy knows `Features.interact`."""


@struct.dataclass
class Vectors:
    """A vector for each of some fields. They lie in groups, each of one width."""

    groups: tuple[Float[Array, "batch fields dim"], ...] = ()
    names: tuple[str, ...] = struct.field(pytree_node=False, default=())
    places: tuple[tuple[int, int], ...] = struct.field(pytree_node=False, default=())
    """For each name, its group and its place there."""

    def with_run(self, name: str, run: Float[Array, "batch length dim"]) -> "Vectors":
        """These vectors, with `run` as those of the field `name`, which may be new."""
        places = dict(zip(self.names, self.places, strict=True)) | {name: (len(self.groups), 0)}
        return Vectors((*self.groups, run), tuple(places), tuple(places.values()))

    def run(self, name: str, length: int) -> Float[Array, "batch length dim"]:
        """The vectors that lie from a field's place on."""
        group, at = self.places[self.names.index(name)]
        return self.groups[group][:, at : at + length]

    def in_order(self) -> list[Float[Array, "batch fields dim"]]:
        """Slices of the groups that hold the fields in the order of their names."""
        runs: list[list[int]] = []
        for group, at in self.places:
            if runs and (runs[-1][0], runs[-1][2]) == (group, at):
                runs[-1][2] += 1
            else:
                runs.append([group, at, at + 1])
        return [self.groups[group][:, start:stop] for group, start, stop in runs]


@struct.dataclass
class Features:
    """One batch of inputs, looked up and pooled, in the compute type.

    Each categorical column, bucketed number, part of a time, cross and column of vectors is a
    field with a vector of its own.
    """

    dense: Float[Array, "batch dense"]
    """The transformed numeric columns. There may be none."""
    mask: Bool[Array, " batch"]
    """False for padding, which batch statistics must leave out."""
    _vectors: Vectors = Vectors()
    _first_order: Vectors | None = None
    _present: dict[str, Bool[Array, "batch length"]] = struct.field(default_factory=dict)
    """For each sequence, which of its places hold an id."""
    _kernels: Kernels | None = None
    _level: Level = struct.field(pytree_node=False, default="highest")
    """That of the interaction, for its kernel."""
    labels: tuple[str, ...] = struct.field(pytree_node=False, default=("label",))
    """The names of the labels, in the order of a model's outputs."""
    _label: int = struct.field(pytree_node=False, default=0)
    """That whose weights `first_order` gives."""
    _items: dict[str, Float[Array, "batch length width"]] = struct.field(default_factory=dict)

    @classmethod
    def of(
        cls,
        dense: Float[Array, "batch dense"],
        embeddings: Float[Array, "batch fields dim"],
        *,
        first_order: Float[Array, "batch terms *labels"] | None = None,
        labels: tuple[str, ...] = ("label",),
    ) -> "Features":
        """Features made of plain arrays, for trying a model without tables."""

        def numbered(group: Array) -> Vectors:
            fields = range(group.shape[1])
            return Vectors((group,), tuple(map(str, fields)), tuple((0, at) for at in fields))

        linear = None if first_order is None else numbered(jnp.atleast_3d(first_order))
        mask = jnp.ones(len(dense), bool)
        return cls(dense, mask, numbered(embeddings), linear, labels=tuple(labels))

    @property
    def names(self) -> tuple[str, ...]:
        """The fields, in the order of `embeddings` and `flat`."""
        return self._vectors.names

    def __getitem__(self, name: str) -> Float[Array, "batch dim"]:
        """The vector of one field."""
        if name not in self.names:
            raise Error(f"The model asks for a field {name!r}. {suggest(name, self.names)}")
        group, at = self._vectors.places[self.names.index(name)]
        return self._vectors.groups[group][:, at]

    @property
    def embeddings(self) -> Float[Array, "batch fields dim"]:
        """The vectors of all fields, which must be equally wide. With no fields, `dim` is 0."""
        runs = self._vectors.in_order() or [self.dense[:, :0, None][..., :0]]
        if len(widths := {run.shape[2] for run in runs}) > 1:
            odd = {self[name].shape[1]: name for name in self.names}
            raise Error(
                "This model needs embeddings of one width, but "
                f"{' and '.join(f'{odd[width]!r} has {width}' for width in sorted(widths))}. "
                "Remove the columns' own `dim`, or use dcn, dcnv2 or wide_deep."
            )
        return jnp.concatenate(runs, axis=1)

    @property
    def flat(self) -> Float[Array, "batch width"]:
        """The vectors of all fields, side by side."""
        runs = [run.reshape(len(run), -1) for run in self._vectors.in_order()]
        return jnp.concatenate([self.dense[:, :0], *runs], axis=1)

    @property
    def first_order(self) -> Float[Array, "batch terms"]:
        """One learned float32 weight for each field's id: the terms of a linear model."""
        if self._first_order is None:
            raise Error("To read features.first_order, a model's class sets `first_order = True`.")
        runs = [run[..., self._label] for run in self._first_order.in_order()]
        return jnp.concatenate([self.dense[:, :0].astype(jnp.float32), *runs], axis=1)

    def sequence(
        self, name: str
    ) -> tuple[Float[Array, "batch length width"], Bool[Array, "batch length"]]:
        """The vectors of a sequence's items, oldest first, and which places hold one.

        Each item's vector is followed by those that are `along` it. Padding comes last, as zeros.
        """
        if name not in self._items:
            raise Error(
                f"The model asks for a sequence {name!r}, and there is none of that name. A list "
                "is one if it has `along`, or a `pooling` such as `recent`."
            )
        return self._items[name], self._present[name]

    def for_label(self, name: str) -> "Features":
        """These features, with `first_order` as that label's and not the first's."""
        if name not in self.labels:
            raise Error(f"The model asks for a label {name!r}. {suggest(name, self.labels)}")
        return dataclasses.replace(self, _label=self.labels.index(name))

    def interact(self, bottom: Float[Array, "batch dim"]) -> Float[Array, "batch width"]:
        """DLRM's interaction: `bottom`, then the dot product of every pair among it and the fields.

        Zeros pad the result to a multiple of 8.
        """
        rows = self.embeddings if self.names else bottom[:, None][:, :0]
        with rewrite.layer(INTERACTION):
            if (kernels := self._kernels) is None or kernels.capability is None:
                return interaction.interact(bottom, rows, None, capability=None, level=self._level)
            fused = functools.partial(
                interaction.interact, capability=kernels.capability, level=self._level
            )
            origin = kernels.origin and interaction.Origin(REPLICATED, SHARDED)  # type: ignore[arg-type]
            on_mesh = per_device(fused, kernels.mesh, (SHARDED, SHARDED, origin), SHARDED)
            return on_mesh(bottom, rows, kernels.origin)
