"""A HugeCTR config, with the keys of its JSON. `parsing` brings every version to this form."""

import math
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from jctr._util.settings import Settings, Several
from jctr.data.config import DataConfig, NormLayout, RawLayout, RawSamples
from jctr.data.io.samples import Columns
from jctr.models.graph.layers import AnyLayer
from jctr.models.graph.loss import Loss
from jctr.models.graph.model import DenseInput, EmbeddingInput, Graph, LabelInput

Version = Literal["2.1", "2.2", "2.2.1", "2.3"]
Decay = Annotated[float, Field(ge=0, le=1)]
SlotSizes = tuple[Annotated[int, Field(ge=0, le=2**40)], ...]


class Solver(Settings):
    """How long to train, on what, and when to evaluate and save."""

    lr_policy: Literal["fixed"]
    max_iter: NonNegativeInt | None = None
    num_epochs: PositiveInt | None = None
    """Exactly one of this and `max_iter` is set."""
    display: PositiveInt
    snapshot: PositiveInt
    snapshot_prefix: str
    batchsize: PositiveInt
    batchsize_eval: PositiveInt
    eval_interval: NonNegativeInt = 0
    eval_batches: NonNegativeInt = 0
    gpu: tuple[Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)], ...]
    """The device ids of each node."""
    seed: NonNegativeInt | None = None
    mixed_precision: Literal[128, 256, 512, 1024] | None = None
    eval_metrics: Several[str] = ("AUC",)
    input_key_type: Literal["I32", "I64"] = "I32"
    dense_model_file: str | None = None
    sparse_model_file: Several[str] = ()
    algorithm_search: bool = True
    cuda_graph: bool = True

    @pydantic.field_validator("gpu", mode="before")
    @classmethod
    def _by_node(cls, given: Any) -> Any:
        listed = isinstance(given, list | tuple)
        return given if listed and given and isinstance(given[0], list | tuple) else [given]

    @pydantic.field_validator("eval_metrics")
    @classmethod
    def _known_metrics(cls, metrics: tuple[str, ...]) -> tuple[str, ...]:
        for metric in metrics:
            if metric != "AverageLoss" and not 0 <= _auc_threshold(metric) <= 1:
                raise ValueError(f"{metric!r} is not AverageLoss, AUC, or AUC:t with t in [0, 1].")
        return metrics

    @pydantic.model_validator(mode="after")
    def _one_length(self) -> Self:
        if (self.max_iter is None) == (self.num_epochs is None):
            raise ValueError("give one of max_iter and num_epochs, not both.")
        return self

    @property
    def gpus(self) -> int:
        """How many GPUs the config was written for, over all nodes."""
        return sum(map(len, self.gpu))

    @property
    def auc_threshold(self) -> float | None:
        """The AUC at which training stops, or None if AUC isn't asked for."""
        return next((_auc_threshold(m) for m in self.eval_metrics if m != "AverageLoss"), None)


def _auc_threshold(metric: str) -> float:
    """NaN if `metric` is no AUC."""
    name, colon, threshold = metric.partition(":")
    try:
        return float(threshold if colon else 1) if name == "AUC" else math.nan
    except ValueError:
        return math.nan


class Rate(Settings):
    """A learning rate and its schedule."""

    learning_rate: NonNegativeFloat
    warmup_steps: PositiveInt = 1
    decay_start: NonNegativeInt = 0
    decay_steps: PositiveInt = 1
    decay_power: float = Field(default=2.0, ge=1)
    end_lr: NonNegativeFloat = 0.0


class Adam(Rate):
    beta1: Decay
    beta2: Decay
    epsilon: NonNegativeFloat


class Momentum(Rate):
    momentum_factor: Decay


class SGD(Rate):
    atomic_update: bool = False


BLOCKS = {
    "Adam": "adam_hparam",
    "MomentumSGD": "momentum_sgd_hparam",
    "Nesterov": "nesterov_hparam",
    "SGD": "sgd_hparam",
}


class Optimizer(Settings):
    type: Literal["Adam", "MomentumSGD", "Nesterov", "SGD"]
    update_type: Literal["Local", "Global", "LazyGlobal"] = "Local"
    """Which rows of a table change in a step. `global_update: true` is read as `Global`."""
    adam_hparam: Adam | None = None
    momentum_sgd_hparam: Momentum | None = None
    nesterov_hparam: Momentum | None = None
    sgd_hparam: SGD | None = None

    @pydantic.model_validator(mode="after")
    def _complete(self) -> Self:
        if getattr(self, BLOCKS[self.type]) is None:
            raise ValueError(f"{self.type} needs {BLOCKS[self.type]}. Add it.")
        if self.update_type == "LazyGlobal" and self.type != "Adam":
            raise ValueError("update_type LazyGlobal is for Adam alone. Use Local or Global.")
        return self

    @property
    def hparam(self) -> Adam | Momentum | SGD:
        """The block that `type` reads."""
        return getattr(self, BLOCKS[self.type])


class SparseInput(Settings):
    """The next `slot_num` slots of a sample."""

    top: str
    type: Literal["DistributedSlot", "LocalizedSlot"]
    slot_num: int = Field(gt=0, le=1 << 16)
    max_feature_num_per_sample: PositiveInt
    max_nnz: PositiveInt | None = None


class Data(Settings):
    type: Literal["Data"]
    name: str | None = None
    format: Literal["Norm", "Raw", "Parquet"] = "Norm"
    source: str
    eval_source: str | None = None
    check: Literal["Sum", "None"]
    label: LabelInput
    dense: DenseInput
    sparse: tuple[SparseInput, ...]
    num_samples: PositiveInt | None = None
    eval_num_samples: PositiveInt | None = None
    slot_size_array: SlotSizes | None = None
    float_label_dense: bool = False
    cache_eval_data: bool | NonNegativeInt = False

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.format == "Raw" and self.num_samples is None:
            raise ValueError("Raw data needs num_samples. Add it.")
        if self.format == "Raw" and self.eval_source and self.eval_num_samples is None:
            raise ValueError("Raw data needs eval_num_samples. Add it.")
        if self.slot_size_array and len(self.slot_size_array) != self.slot_num:
            raise ValueError(
                f"slot_size_array has {len(self.slot_size_array)} sizes for {self.slot_num} slots. "
                "Give one for each."
            )
        if len({sparse.top for sparse in self.sparse}) < len(self.sparse):
            raise ValueError("two sparse inputs have the same top. Rename one.")
        return self

    @property
    def slot_num(self) -> int:
        return sum(sparse.slot_num for sparse in self.sparse)

    @property
    def columns(self) -> Columns:
        """The names under which jctr's readers offer the parts of a sample."""
        return Columns.numbered(self.label.label_dim, self.dense.dense_dim, self.slot_num)

    @property
    def slots(self) -> dict[str, tuple[str, ...]]:
        """The columns of each sparse input."""
        names = iter(self.columns.slots)
        return {s.top: tuple(next(names) for _ in range(s.slot_num)) for s in self.sparse}


class EmbeddingParam(Settings):
    embedding_vec_size: int = Field(ge=1, le=1024)
    combiner: Literal[0, 1]
    """0 sums a slot's rows, and 1 averages them."""
    max_vocabulary_size_per_gpu: PositiveInt | None = None
    slot_size_array: SlotSizes | None = None
    vocabulary_size: PositiveInt | None = None
    load_factor: float | None = Field(default=None, gt=0, le=1)


class Embedding(Settings):
    type: Literal[
        "DistributedSlotSparseEmbeddingHash",
        "LocalizedSlotSparseEmbeddingHash",
        "LocalizedSlotSparseEmbeddingOneHot",
    ]
    name: str | None = None
    bottom: str
    top: str
    sparse_embedding_hparam: EmbeddingParam
    optimizer: Optimizer | None = None
    plan_file: Several[str] = ()

    @pydantic.model_validator(mode="after")
    def _sized(self) -> Self:
        param = self.sparse_embedding_hparam
        if self.type.endswith("OneHot") and not self.slot_sizes:
            raise ValueError("sparse_embedding_hparam.slot_size_array is required. Add it.")
        if param.vocabulary_size and not param.load_factor:
            raise ValueError("sparse_embedding_hparam.load_factor is required. Add it.")
        if not (self.stated_sizes or param.max_vocabulary_size_per_gpu or param.vocabulary_size):
            raise ValueError(
                "sparse_embedding_hparam.max_vocabulary_size_per_gpu is required. Add it."
            )
        return self

    @property
    def localized(self) -> bool:
        return self.type.startswith("Localized")

    @property
    def dim(self) -> int:
        return self.sparse_embedding_hparam.embedding_vec_size

    @property
    def stated_sizes(self) -> tuple[int, ...] | None:
        """The `slot_size_array`, if this type heeds it. For a Hash type it is only a capacity."""
        return (self.localized and self.sparse_embedding_hparam.slot_size_array) or None

    @property
    def slot_sizes(self) -> tuple[int, ...] | None:
        """How many keys each slot owns, if keys are the numbers of rows."""
        return self.stated_sizes if self.type.endswith("OneHot") else None


class Config(Settings):
    """A whole config, with its `layers` sorted into their four kinds."""

    version: Version
    """The release that its spellings point to."""
    solver: Solver
    optimizer: Optimizer
    data: Data
    embeddings: tuple[Embedding, ...]
    layers: tuple[AnyLayer, ...]
    loss: Loss

    def fields(self, embedding: Embedding) -> dict[str, str]:
        """The graph's name for each slot of an embedding, and the column that the slot reads.

        A field is named as its column, unless an earlier embedding reads that column too.
        """
        first = next(other for other in self.embeddings if other.bottom == embedding.bottom)
        suffix = "" if first == embedding else f"@{embedding.top}"
        return {column + suffix: column for column in self.data.slots[embedding.bottom]}

    def capacity(self, embedding: Embedding) -> int:
        """How many keys an embedding can hold, over all the GPUs that the config names."""
        param, gpus = embedding.sparse_embedding_hparam, self.solver.gpus
        if embedding.slot_sizes:
            return sum(embedding.slot_sizes)
        if sizes := embedding.stated_sizes:  # every GPU has the room of the fullest
            return gpus * max(1, *(sum(sizes[gpu::gpus]) for gpu in range(gpus)))
        if param.max_vocabulary_size_per_gpu:
            return gpus * param.max_vocabulary_size_per_gpu
        assert param.vocabulary_size and param.load_factor
        share, slots = param.vocabulary_size / gpus / param.load_factor, len(self.fields(embedding))
        if embedding.localized:
            share *= math.ceil(slots / gpus) / max(slots // gpus, 1)
        return gpus * max(int(share), 1)

    def graph(self) -> Graph:
        """The dense model. Raises, naming the layer and its shapes, if the layers don't fit."""
        embeddings = tuple(
            EmbeddingInput(top=e.top, fields=tuple(self.fields(e)), dim=e.dim)
            for e in self.embeddings
        )
        graph = Graph(self.data.label, self.data.dense, embeddings, self.layers, self.loss)
        graph.check(self.solver.batchsize)
        return graph

    def data_config(self) -> DataConfig:
        """The settings under which jctr's readers give the keys that HugeCTR's would."""
        data = self.data
        labels, dense, slots = map(len, data.columns)
        samples = RawSamples(train=data.num_samples, valid=data.eval_num_samples)
        sizes: dict[str, Any] = {"labels": labels, "dense": dense, "slots": slots}
        return DataConfig(
            train=(data.source,),
            valid=(data.eval_source,) if data.eval_source else None,
            format=data.format.lower(),  # type: ignore[arg-type]
            norm=NormLayout(check=data.check, key_type=self.solver.input_key_type, **sizes),
            raw=RawLayout(floats=data.float_label_dense, samples=samples, **sizes),
            slot_sizes=(data.format != "Norm" and data.slot_size_array) or None,
        )
