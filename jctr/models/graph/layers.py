"""The layers of a graph, with HugeCTR's names and settings. Each computes in its inputs' type."""

import abc
import functools
import math
import operator
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from jctr._util.settings import Settings, Several
from jctr.kernels import interaction
from jctr.models.graph import initializers as init
from jctr.models.layers import Probability, relu

Paths = tuple[tuple[str, ...], ...]


class Misfit(Exception):
    """Inputs that a layer can't take. The graph names the layer and the shapes."""


def require(condition: bool, need: str) -> None:
    if not condition:
        raise Misfit(need)


class Context(NamedTuple):
    """What a layer may use besides its inputs."""

    module: nn.Module
    """The layer's own, which holds its weights."""
    train: bool
    mask: Bool[Array, " batch"]
    gives_logits: bool
    """Whether only sums lie between this layer and the loss."""
    interact: Callable[[Array], Array] | None
    """The fused interaction, if the layer's last input is the embedding that it reads."""


class Node(Settings):
    """Anything that reads the tensors named by `bottom` and makes those named by `top`."""

    type: str
    """HugeCTR's name for it."""
    name: str | None = None
    """For messages. None is its `top`."""
    bottom: Several[str]
    """The tensors that it reads."""
    top: Several[str]
    """The tensors that it makes."""

    @property
    def title(self) -> str:
        return f"{self.type} layer {self.name or ', '.join(self.top)!r}"


class Layer(Node):
    inputs: ClassVar[int | None] = 1
    """How many bottoms it takes. None is any number."""

    @abc.abstractmethod
    def apply(self, context: Context, *inputs: Any, **_: Any) -> Array | list[Array]:
        """Takes an array for each bottom, and returns one, or a list with one for each top."""

    @property
    def weights(self) -> Paths:
        """Where its parameters lie in its module, in the order of HugeCTR's model files."""
        return ()


def _width(x: Array) -> int:
    require(x.ndim == 2, "it takes matrices. Reshape first.")
    return x.shape[1]


def _filled_width(x: Array) -> int:
    require(_width(x) > 0, "its input has no columns.")
    return x.shape[1]


class FcParam(Settings):
    num_output: PositiveInt
    """The width of the result."""
    weight_init: init.Name = "XavierNorm"
    """How W is drawn."""
    bias_init: init.Name | None = None
    """How c is drawn. None is a truncated normal, scaled by `num_output` ^ -0.5."""


class InnerProduct(Layer):
    """x W + c. As a FusedInnerProduct, ReLU follows."""

    type: Literal["InnerProduct", "FusedInnerProduct"] = "InnerProduct"
    fc_param: FcParam

    def apply(self, context: Context, x: Array) -> Array:
        param, n = self.fc_param, self.fc_param.num_output
        usual_bias = nn.initializers.truncated_normal(n**-0.5)
        y = nn.Dense(
            n,
            kernel_init=init.named(param.weight_init, _filled_width(x) + n),
            bias_init=init.named(param.bias_init, n) if param.bias_init else usual_bias,
            # Logits rounded to bfloat16 would tie.
            dtype=jnp.float32 if context.gives_logits else x.dtype,
            name="dense",
        )(x)
        return relu(y) if self.type == "FusedInnerProduct" else y

    @property
    def weights(self) -> Paths:
        return ("dense", "kernel"), ("dense", "bias")


class McParam(Settings):
    num_layers: PositiveInt
    """How many cross layers."""
    weight_init: init.Name | None = None
    """Any but `Zero` is `XavierUniform`."""
    bias_init: init.Name | None = None
    """It has no effect: c starts at 0."""


class MultiCross(Layer):
    """DCN's cross layers: x <- x0 (x . w) + c + x."""

    type: Literal["MultiCross"] = "MultiCross"
    mc_param: McParam

    def apply(self, context: Context, first: Array) -> Array:
        n, x = _filled_width(first), first
        draw = init.named("Zero" if self.mc_param.weight_init == "Zero" else "XavierUniform", 2 * n)
        for at in range(self.mc_param.num_layers):
            weight = context.module.param(f"weight_{at}", draw, (n,), jnp.float32)
            bias = context.module.param(f"bias_{at}", nn.initializers.zeros, (n,), jnp.float32)
            x = first * (x @ weight.astype(x.dtype))[:, None] + bias.astype(x.dtype)[None] + x
        return x

    @property
    def weights(self) -> Paths:
        count = self.mc_param.num_layers
        return tuple((f"{kind}_{at}",) for at in range(count) for kind in ("weight", "bias"))


class Multiply(Layer):
    """Gives each input column a vector of its own, scaled by the column's value."""

    type: Literal["Multiply"] = "Multiply"
    weight_dims: tuple[PositiveInt, PositiveInt]
    """How many columns, and the width of each one's vector."""
    weight_init: init.Name = "XavierUniform"
    """How the vectors are drawn."""

    def apply(self, context: Context, x: Array) -> Array:
        slots, dim = self.weight_dims
        require(_width(x) == slots, f"weight_dims needs {slots} columns.")
        draw = init.named(self.weight_init, slots + slots * dim)
        weight = context.module.param("weight", draw, self.weight_dims, jnp.float32)
        return (x[:, :, None] * weight.astype(x.dtype)[None]).reshape(-1, slots * dim)

    @property
    def weights(self) -> Paths:
        return (("weight",),)


class BnParam(Settings):
    factor: float = Field(ge=0, le=1)
    """The share of a batch in the running mean and variance."""
    eps: PositiveFloat
    """Added to the variance."""
    gamma_init: init.Name | None = None
    """The scale starts at 1, unless this is `Zero`."""
    beta_init: init.Name | None = None
    """It has no effect: the shift starts at 0."""


class BatchNorm(Layer):
    """Batch norm by cuDNN's rule: the running variance is unbiased, and starts at 0."""

    type: Literal["BatchNorm"] = "BatchNorm"
    bn_param: BnParam

    def apply(self, context: Context, x: Array) -> Array:
        module, param, shape = context.module, self.bn_param, (_filled_width(x),)
        zeros, ones = nn.initializers.zeros, nn.initializers.ones
        start = zeros if param.gamma_init == "Zero" else ones
        gamma = module.param("gamma", start, shape, jnp.float32)
        beta = module.param("beta", zeros, shape, jnp.float32)
        running_mean = module.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        running_var = module.variable("batch_stats", "var", jnp.zeros, shape, jnp.float32)
        wide, mean, var = x.astype(jnp.float32), running_mean.value, running_var.value
        if context.train:
            # After a Reshape, a sample may have several rows.
            real = context.mask[jnp.arange(len(x)) // max(len(x) // len(context.mask), 1), None]
            count = jnp.maximum(real.sum(dtype=jnp.float32), 1)
            mean = wide.sum(axis=0, where=real) / count
            var = jnp.square(wide - mean[None]).sum(axis=0, where=real) / count
            if not module.is_initializing():
                unbiased = var * count / jnp.maximum(count - 1, 1)
                running_mean.value += param.factor * (mean - running_mean.value)
                running_var.value += param.factor * (unbiased - running_var.value)
        gamma, beta, mean, var = (row[None] for row in (gamma, beta, mean, var))
        return (gamma * (wide - mean) / jnp.sqrt(var + param.eps) + beta).astype(x.dtype)

    @property
    def weights(self) -> Paths:
        return ("gamma",), ("beta",)


class Interaction(Layer):
    """DLRM's: x, the dot product of each pair among x and the slots, then one zero."""

    inputs: ClassVar = 2

    type: Literal["Interaction"] = "Interaction"

    def apply(self, context: Context, x: Array, slots: Array) -> Array:
        fits = x.ndim == 2 and slots.ndim == 3 and x.shape == slots.shape[::2]
        require(fits, "it takes [batch, width], then [batch, slots, width].")
        x, (_, count, dim) = x.astype(slots.dtype), slots.shape
        y = (
            context.interact(x)
            if context.interact
            else interaction.interact(x, slots, capability=None)
        )
        width = dim + count * (count + 1) // 2 + 1  # `y` has from none to seven zeros
        return jnp.pad(y[:, :width], [(0, 0), (0, max(width - y.shape[1], 0))])


class FmOrder2(Layer):
    """A factorisation machine's pairs, over a row seen as vectors of `out_dim`."""

    type: Literal["FmOrder2"] = "FmOrder2"
    out_dim: PositiveInt
    """The width of each vector, and of the result."""

    def apply(self, context: Context, x: Array) -> Array:
        slots, rest = divmod(_filled_width(x), self.out_dim)
        require(rest == 0, f"its columns must be a multiple of out_dim, {self.out_dim}.")
        vectors = x.reshape(-1, slots, self.out_dim).astype(jnp.float32)  # the two sums cancel
        return ((vectors.sum(axis=1) ** 2 - (vectors**2).sum(axis=1)) / 2).astype(x.dtype)


class Reshape(Layer):
    """A matrix whose rows are `leading_dim` wide, or hold the `selected` slots."""

    type: Literal["Reshape"] = "Reshape"
    leading_dim: PositiveInt | None = None
    """None flattens each sample."""
    selected: tuple[NonNegativeInt, ...] | None = None
    """Slots, counted from 0."""

    def apply(self, context: Context, x: Array) -> Array:
        if self.selected:
            highest = max(self.selected)
            require(x.ndim == 3 and highest < x.shape[1], f"there is no slot {highest} to select.")
            x = jnp.stack([x[:, slot] for slot in self.selected], axis=1)
        if self.selected is not None or self.leading_dim is None:
            return x.reshape(x.shape[0], math.prod(x.shape[1:]))
        width = self.leading_dim
        require(
            x.shape[-1] > 0 and width % x.shape[-1] == 0 and x.size % width == 0,
            f"leading_dim, {width}, must be a multiple of the last axis and divide the whole.",
        )
        return x.reshape(-1, width)


class Concat(Layer):
    """Matrices side by side."""

    inputs: ClassVar = None

    type: Literal["Concat"] = "Concat"

    def apply(self, context: Context, *inputs: Array) -> Array:
        fits = all(x.ndim == 2 and x.shape[0] == inputs[0].shape[0] for x in inputs)
        require(fits, "it takes matrices with equally many rows. Check the Reshape layers.")
        return jnp.concatenate(inputs, axis=1)


class Slice(Layer):
    """A top for each range of columns."""

    type: Literal["Slice"] = "Slice"
    ranges: tuple[tuple[NonNegativeInt, NonNegativeInt], ...]
    """Each is its first column, and the one after its last."""

    def apply(self, context: Context, x: Array) -> list[Array]:
        for low, high in self.ranges:
            require(low < high <= _width(x), f"[{low}, {high}] is not a range of its columns.")
        return [x[:, low:high] for low, high in self.ranges]


class Elementwise(Layer):
    """The sum of tensors, or as a DotProduct their product, with no reduction."""

    inputs: ClassVar = None

    type: Literal["Add", "DotProduct"]

    def apply(self, context: Context, *inputs: Array) -> Array:
        fits = all(x.shape == inputs[0].shape for x in inputs)
        require(fits, "its inputs must be of one shape. Check the layers that make them.")
        return functools.reduce(operator.add if self.type == "Add" else operator.mul, inputs)


class ReduceSum(Layer):
    """The sum along an axis, which keeps a length of 1."""

    type: Literal["ReduceSum"] = "ReduceSum"
    axis: NonNegativeInt
    """0 is the batch."""

    def apply(self, context: Context, x: Array) -> Array:
        require(self.axis < x.ndim, f"there is no axis {self.axis}.")
        return x.sum(self.axis, keepdims=True)


class ReLU(Layer):
    """max(x, 0)."""

    type: Literal["ReLU"] = "ReLU"

    def apply(self, context: Context, x: Array) -> Array:
        return relu(x)


class EluParam(Settings):
    alpha: float
    """The result tends to minus this as x falls."""


class ELU(Layer):
    """x above 0, and otherwise alpha (exp(x) - 1)."""

    type: Literal["ELU"] = "ELU"
    elu_param: EluParam

    def apply(self, context: Context, x: Array) -> Array:
        return nn.elu(x, self.elu_param.alpha)


class Dropout(Layer):
    """In training, drops a share `rate` of its inputs."""

    type: Literal["Dropout"] = "Dropout"
    rate: Probability = 0.5
    """The rest are scaled up to match."""

    def apply(self, context: Context, x: Array) -> Array:
        return nn.Dropout(self.rate, deterministic=not context.train)(x)


class Cast(Layer):
    """Does nothing, since inputs arrive in the compute type."""

    type: Literal["Cast"] = "Cast"

    def apply(self, context: Context, x: Array) -> Array:
        return x


AnyLayer = Annotated[
    InnerProduct
    | MultiCross
    | Multiply
    | BatchNorm
    | Interaction
    | FmOrder2
    | Reshape
    | Concat
    | Slice
    | Elementwise
    | ReduceSum
    | ReLU
    | ELU
    | Dropout
    | Cast,
    Field(discriminator="type"),
]
