"""The whole config, composed of the settings that each package declares."""

from typing import Annotated, Any, Literal, Self

import pydantic

from jctr._util.paths import folder_text
from jctr._util.settings import Settings, Several
from jctr.data.config import DataConfig
from jctr.data.features import config as data
from jctr.data.features.config import IdSettings
from jctr.embedding.config import FirstOrder, TableSettings
from jctr.models.config import ModelConfig
from jctr.precision import PrecisionConfig
from jctr.routing.mesh import MeshConfig
from jctr.training.config import TrainConfig
from jctr.training.optimizer import OptimizerConfig

__all__ = ["Config"]

TABLE_KEYS = frozenset({*IdSettings.model_fields, *TableSettings.model_fields})


class EmbeddingConfig(IdSettings, TableSettings):
    """The settings of every table, unless its column says otherwise."""

    first_order: FirstOrder = FirstOrder()
    sketch_size: int = pydantic.Field(default=1 << 23, gt=0, lt=2**31)
    """The counters in which all dynamic tables count sightings. Have one for each rare id."""
    accumulator_scale: pydantic.PositiveFloat | None = None
    """A factor on Adagrad's default `initial_accumulator`. None is 1, but with `batch_size: auto`
    it gives an id the steps that it would take in batches of 1,024."""
    step_scale: pydantic.PositiveFloat | Literal["auto"] = "auto"
    """In a model with a linear term, a factor on the longest steps of Adagrad's defaults. `auto` is
    10 / fields, up to 1, since the frequent ids of all fields move the logit together."""
    decay: pydantic.NonNegativeFloat | Literal["auto"] = "auto"
    """How fast the rows of rare ids shrink, in factors of e an epoch. `auto` is 12 / fields, from 1
    to 3, for a log whose ids are rare, and otherwise 0."""
    rate_scale: pydantic.PositiveFloat | Literal["auto"] = "auto"
    """A factor on every table's learning rate. `auto` makes up for a `decay: auto`."""


class Overriding(TableSettings):
    """A column, which may repeat any key of `embedding` for its own table."""

    @property
    def overrides(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.model_fields_set & TABLE_KEYS}

    @pydantic.model_serializer(mode="wrap")
    def _without_inherited(self, dump: Any) -> dict[str, Any]:
        inherited = TABLE_KEYS - self.model_fields_set
        return {key: value for key, value in dump(self).items() if key not in inherited}


class Dense(data.Dense, Overriding):
    pass


class Categorical(data.Categorical, Overriding):
    pass


class Cross(data.Cross, Overriding):
    pass


class FeaturesConfig(data.FeaturesConfig):
    dense: Several[Dense] | None = None
    categorical: Several[Categorical] | None = None
    crosses: tuple[Cross, ...] = ()


class Config(Settings):
    """A run's settings. docs/keys.md lists every key."""

    data: DataConfig = DataConfig()
    features: FeaturesConfig
    embedding: EmbeddingConfig = EmbeddingConfig()
    model: ModelConfig = ModelConfig()
    ensemble: int = pydantic.Field(default=1, gt=0, le=64)
    """How many copies of the model and its tables score together, as `jctr.tune` leaves them."""
    optimizer: OptimizerConfig = OptimizerConfig()
    train: TrainConfig = TrainConfig()
    precision: PrecisionConfig = PrecisionConfig()
    mesh: MeshConfig = MeshConfig()
    output: Annotated[Literal[False] | str | None, pydantic.BeforeValidator(folder_text)] = None
    """The run's folder. With None, `fit` writes nothing, and `jctr train` makes a folder under
    `runs/`. False keeps nothing."""
    overwrite: bool = False
    """Whether to replace a run that `output` holds, and not resume it."""

    @pydantic.model_validator(mode="after")
    def _labels_suit_the_rest(self) -> Self:
        first, labels = self.features.labels[0], self.features.labels
        if self.data.negative_sampling < 1 and (first.task != "binary" or first.given):
            raise ValueError(
                "data.negative_sampling is of the first label, which must be binary and not be "
                "`given` another. List first the label by which rows were dropped."
            )
        plain = all((own.task, own.weight, own.given) == ("binary", 1, None) for own in labels)
        if self.model.name == "graph" and not plain:
            raise ValueError(
                "a graph has its own loss, so a label can't have a `task`, `weight` or `given`. "
                "Remove those, or use another model."
            )
        return self
