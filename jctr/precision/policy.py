"""How much accuracy each float32 product may give up for speed."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

import pydantic
from flax.core import freeze, unfreeze

from jctr._util.settings import Settings
from jctr.errors import Error, show

Kind = Literal["matmul", "conv", "rnn"]
Level = Literal[
    "highest", "high", "medium", "BF16_BF16_F32_X3", "BF16_BF16_F32_X6", "TF32_TF32_F32_X3"
]
KINDS: tuple[Kind, ...] = get_args(Kind)
LEVELS: tuple[Level, ...] = get_args(Level)

_ByLayer = Annotated[
    Mapping[str, Level],
    pydantic.AfterValidator(freeze),
    pydantic.PlainSerializer(unfreeze, dict[str, str]),
]


class Policy(Settings):
    """The level of each float32 product: its layer's, or else its kind's, or else `level`.

    `highest` is float32, `high` permits TF32 and `medium` permits bfloat16. The other levels split
    each operand into parts. A device that lacks a level uses more precision.

    Attributes:
        level: The level of whatever has none of its own. None is `highest`.
        matmul: The level of matrix products.
        conv: The level of convolutions.
        rnn: The level of the products inside recurrent cells.
        layers: By path, such as `top` or `top/Dense_0`, the level of a layer and those inside it.
        emulate: Whether to round as each level permits, on any device. This is slow.
    """

    level: Level | None = None
    matmul: Level | None = None
    conv: Level | None = None
    rnn: Level | None = None
    layers: _ByLayer | None = None
    emulate: bool | None = None

    @pydantic.field_validator("level", *KINDS, "layers", mode="before")
    @classmethod
    def _known(cls, given: Any, info: pydantic.ValidationInfo) -> Any:
        named = given.items() if isinstance(given, Mapping) else [(None, given)]
        for layer, level in named:
            if level is not None and level not in LEVELS:
                key = f"{info.field_name}.{layer}" if layer else info.field_name
                raise Error(
                    f"precision.{key}: there is no level {show(level)}. "
                    f"Choose from {', '.join(LEVELS)}."
                )
        return given

    def resolve(self, kind: Kind, layer: str = "") -> Level:
        """The level of a product of this kind in the layer with this path."""
        layers = self.layers or {}
        while layer and layer not in layers:
            layer = layer.rpartition("/")[0]
        return layers.get(layer) or getattr(self, checked_kind(kind)) or self.level or "highest"

    def replace(self, **changes: Any) -> Self:
        """A policy with other values for some of the attributes."""
        return type(self)(**(dict(self) | changes))


def all_highest(policy: Policy) -> bool:
    return {*map(policy.resolve, KINDS), *(policy.layers or {}).values()} == {"highest"}


def checked_kind(kind: Any) -> Kind:
    if kind not in KINDS:
        raise Error(f"There is no kind of operation {show(kind)}. Choose from {', '.join(KINDS)}.")
    return kind
