"""A model given as a list of layers that are joined by name, as in a HugeCTR config."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from jctr._util.settings import Settings
from jctr.errors import Error, suggest
from jctr.models import fusion
from jctr.models.features import Features
from jctr.models.graph.layers import AnyLayer, Context, Layer, Misfit, Node, require
from jctr.models.graph.loss import Loss


class LabelInput(Settings):
    """The labels, as a [batch, label_dim] tensor."""

    top: str
    """The name by which the loss reads it."""
    label_dim: PositiveInt
    """How many labels."""


class DenseInput(Settings):
    """The numbers, as a [batch, dense_dim] tensor."""

    top: str
    """The name by which layers read it."""
    dense_dim: NonNegativeInt
    """How many numbers."""


class EmbeddingInput(Settings):
    """A [batch, slots, dim] tensor, whose slots are the named fields of the features."""

    top: str
    """The name by which layers read it."""
    fields: tuple[str, ...] = Field(min_length=1)
    """One for each slot, in order."""
    dim: PositiveInt
    """The width of their tables."""


class Graph(nn.Module):
    """Runs `layers` in order, and returns the log odds that `loss` takes.

    Each layer sows its outputs in turn, by name, as `tensors` in the collection "intermediates".
    """

    label: LabelInput
    dense: DenseInput
    embeddings: tuple[EmbeddingInput, ...]
    layers: tuple[AnyLayer, ...]
    """In the order in which they run."""
    loss: Loss
    device_batch: PositiveFloat = 1
    """What the regularizer is divided by: in HugeCTR, the batch of one GPU."""

    def __call__(self, features: Features, *, train: bool) -> Array:
        inputs, fused = [features.dense], {}
        for embedding in self.embeddings:
            if embedding.fields == features.names:
                inputs.append(features.embeddings)
                fused[embedding.top] = features.interact
            else:
                inputs.append(jnp.stack([features[name] for name in embedding.fields], axis=1))
        return self._run(inputs, features.mask, fused, train)

    @nn.nowrap
    def check(self, batch_size: int) -> dict[str, Any]:
        """The shapes of the variables. Raises at the first layer that doesn't fit its inputs."""

        def run(graph: Graph) -> Array:
            inputs = [jnp.zeros(shape) for shape in graph._input_shapes(batch_size).values()]
            return graph._run(inputs, jnp.ones(batch_size, bool), {}, False)

        return jax.eval_shape(lambda: nn.init(run, self)(jax.random.key(0)))

    @nn.nowrap
    def penalty(self, params: Any) -> Array:
        return self.loss.penalty(params, self.device_batch)

    @nn.nowrap
    def named_layers(self) -> dict[str, Layer]:
        """The layers, by the names under which their variables lie."""
        return {f"{at}_{layer.type}": layer for at, layer in enumerate(self.layers)}

    @nn.nowrap
    def _input_shapes(self, batch: int) -> dict[str, tuple[int, ...]]:
        tops = [self.label.top, self.dense.top, *(embedding.top for embedding in self.embeddings)]
        if repeated := [top for top in tops if tops.count(top) > 1]:
            raise Error(f"Two inputs of the graph are named {repeated[0]!r}. Rename one.")
        embedded = {e.top: (batch, len(e.fields), e.dim) for e in self.embeddings}
        return {self.dense.top: (batch, self.dense.dense_dim), **embedded}

    @nn.compact
    def _run(
        self,
        inputs: Sequence[Array],
        mask: Bool[Array, " batch"],
        fused: Mapping[str, Callable[[Array], Array]],
        train: bool,
    ) -> Array:
        batch, tensors = mask.shape[0], {}
        for (top, shape), x in zip(self._input_shapes(batch).items(), inputs, strict=True):
            if x.shape != shape:
                raise Error(
                    f"The graph takes {top!r} as {list(shape)}, but the features give it as "
                    f"{list(x.shape)}. Make the two agree."
                )
            tensors[top] = x
        summands = _summands(self.layers, self.loss.bottom[0])
        runs = {} if self.is_initializing() else _relu_runs(self.named_layers(), summands)
        for name, layer in self.named_layers().items():
            bottoms = _bottoms(layer, layer.bottom, tensors)
            with _explained(layer, [x.shape for x in bottoms]):
                wanted = layer.inputs or max(len(bottoms), 1)
                require(len(bottoms) == wanted, f"bottom must name {wanted}.")
                gives_logits, interact = set(layer.top) <= summands, fused.get(layer.bottom[-1])
                made = _Step(layer, name=name)(bottoms, train, mask, gives_logits, interact)
                if name in runs:
                    source, names = runs[name]
                    params = [self.variables["params"][each]["dense"] for each in names]
                    # XLA then drops the layers that this replaces.
                    if (whole := fusion.relu_layers(tensors[source], params)) is not None:
                        made = [whole]
                require(len(made) == len(layer.top), f"top must name {len(made)}.")
                for top, y in zip(layer.top, made, strict=True):
                    require(top not in (*tensors, self.label.top), f"its top, {top!r}, is taken.")
                    tensors[top] = y
            self.sow("intermediates", "tensors", dict(zip(layer.top, made, strict=True)))
        (scores,), label = _bottoms(self.loss, self.loss.bottom[:1], tensors), self.label
        with _explained(self.loss, [scores.shape, (batch, label.label_dim)]):
            require(self.loss.bottom[1] == label.top, f"its second bottom must be {label.top!r}.")
            return self.loss.logits(scores, (batch, label.label_dim))


class _Step(nn.Module):
    """Gives a layer a scope for its variables."""

    layer: Layer

    @property
    def title(self) -> str:
        return self.layer.title

    @nn.compact
    def __call__(self, inputs: Sequence[Array], *context: Any) -> list[Array]:
        made = self.layer.apply(Context(self, *context), *inputs)
        return made if isinstance(made, list) else [made]


def _summands(layers: Sequence[Layer], logits: str) -> set[str]:
    """The logits, and the tensors that are added up to make them."""
    found = {logits}
    for layer in reversed(layers):
        if layer.type == "Add" and found & set(layer.top):
            found |= set(layer.bottom)
    return found


def _relu_runs(layers: Mapping[str, Layer], summands: set[str]) -> dict[str, tuple[str, list[str]]]:
    """Chains of FusedInnerProducts that nothing else reads from. By the name of each one's last
    layer: the tensor that it starts from, and the names of all its layers."""
    readers = collections.Counter(name for layer in layers.values() for name in layer.bottom)
    by_top: dict[str, tuple[str, list[str]]] = {}
    for name, layer in layers.items():
        if layer.type == "FusedInnerProduct" and not summands & set(layer.top):
            (bottom,), (top,) = layer.bottom, layer.top
            goes_on = bottom in by_top and readers[bottom] == 1
            source, names = by_top.pop(bottom) if goes_on else (bottom, [])
            by_top[top] = source, [*names, name]
    return {names[-1]: (source, names) for source, names in by_top.values()}


def _bottoms(node: Node, names: Sequence[str], tensors: Mapping[str, Array]) -> list[Array]:
    for name in names:
        if name not in tensors:
            raise Error(
                f"{node.title} reads {name!r}, which is neither the dense input nor made by an "
                f"earlier layer. {suggest(name, tensors)}"
            )
    return [tensors[name] for name in names]


@contextlib.contextmanager
def _explained(node: Node, shapes: Sequence[tuple[int, ...]]) -> Iterator[None]:
    try:
        yield
    except Misfit as misfit:
        given = (f"{name} {list(shape)}" for name, shape in zip(node.bottom, shapes, strict=True))
        raise Error(
            f"{node.title} reads {' and '.join(given) or 'nothing'}, but {misfit}"
        ) from None
