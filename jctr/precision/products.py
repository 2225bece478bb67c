"""One float32 dot or convolution at a level, natively or emulated."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.lax import DotAlgorithmPreset, Precision
from jaxtyping import Array

from jctr.precision.policy import Level

Product = Callable[[Array, Array], Array]
EXACT = Precision.HIGHEST, Precision.HIGHEST
# TF32 on a GPU. JAX refuses TF32's presets in a program that is lowered for a CPU too, whatever
# branch they are in, and a convolution ignores every preset.
_TF32 = Precision.HIGH, Precision.HIGH


class Form(NamedTuple):
    """A reduced arithmetic. Each operand is cut into `parts` numbers of `bits` fraction bits."""

    name: str
    bits: int
    parts: int
    precision: Any
    """What selects it on a GPU, or None if it has to be put together from TF32 products."""


FORMS: dict[Level, Form] = {
    "high": Form("tf32", 10, 1, _TF32),
    "medium": Form("bfloat16", 7, 1, DotAlgorithmPreset.BF16_BF16_F32),
    "TF32_TF32_F32_X3": Form("tf32 x3", 10, 2, None),
    "BF16_BF16_F32_X3": Form("bfloat16 x3", 7, 2, DotAlgorithmPreset.BF16_BF16_F32_X3),
    "BF16_BF16_F32_X6": Form("bfloat16 x6", 7, 3, DotAlgorithmPreset.BF16_BF16_F32_X6),
}


def on_cuda(level: Level, *, convolution: bool) -> Form | None:
    """What an Ampere or later GPU makes of a level. None is float32."""
    if convolution:
        return FORMS["high"] if level in ("high", "medium") else None
    return FORMS.get(level)


def native(product: Callable[..., Array], form: Form | None) -> Product:
    """`product` in `form` on CUDA and in float32 elsewhere. One trace is valid for both."""
    exact = functools.partial(product, precision=EXACT)
    if form is None:
        return exact
    reduced: Product = functools.partial(product, precision=form.precision or _TF32)
    reduced = reduced if form.precision else _rounded(reduced, form)
    return functools.partial(jax.lax.platform_dependent, cuda=reduced, default=exact)


def emulated(product: Callable[..., Array], form: Form) -> Product:
    """`product` with the rounding of `form`, on any device."""
    return _rounded(functools.partial(product, precision=EXACT), form)


def _rounded(exact: Product, form: Form) -> Product:
    """`exact` on the parts of its operands, and likewise the two products of its gradient."""

    # Plain differentiation would round each gradient, where hardware rounds what goes into it.
    def backward(inputs: tuple[Array, Array], d_result: Array) -> tuple[Array, Array]:
        left, right = inputs

        def d_left(d_result: Array, right: Array) -> Array:
            return jax.linear_transpose(lambda x: exact(x, right), left)(d_result)[0]

        def d_right(left: Array, d_result: Array) -> Array:
            return jax.linear_transpose(lambda x: exact(left, x), right)(d_result)[0]

        return _in_parts(d_left, form, d_result, right), _in_parts(d_right, form, left, d_result)

    rounded = jax.custom_vjp(lambda left, right: _in_parts(exact, form, left, right))
    rounded.defvjp(lambda *inputs: (rounded(*inputs), inputs), backward)
    return rounded


def _in_parts(exact: Product, form: Form, left: Array, right: Array) -> Array:
    """The sum of the products of parts, without those that are too small to matter."""
    lefts, rights = _parts(left, form), _parts(right, form)
    terms = [exact(x, y) for at, x in enumerate(lefts) for y in rights[: form.parts - at]]
    return functools.reduce(jax.lax.add, reversed(terms))


def _parts(x: Array, form: Form) -> list[Array]:
    parts = []
    for _ in range(form.parts):
        parts.append(jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=form.bits))
        x -= parts[-1]
    return parts
