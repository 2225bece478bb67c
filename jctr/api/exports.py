"""What an export keeps of its run's config, and opening one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import flax.linen as nn

from jctr.api import plan
from jctr.api.config_files import load_config
from jctr.config import Config
from jctr.data.config import DataConfig
from jctr.data.features.schema import Schema
from jctr.errors import Error, show
from jctr.models import config as models
from jctr.serving import predictor
from jctr.serving.predictor import Predictor
from jctr.training.state import Spec

_OF_THE_PROGRAM: Any = {
    **dict.fromkeys(("features", "embedding", "model", "ensemble", "precision"), True),
    "data": {"negative_sampling"},
    "train": {"batch_size"},
}


def settings(config: Config) -> dict[str, Any] | None:
    """Those that decide a built-in model's program. They name no folder."""
    if config.model.name not in models.BUILT_IN:
        return None
    found = config.model_dump(mode="json", include=_OF_THE_PROGRAM)
    for column in found["features"]["categorical"] or ():
        column["pretrained"] = column["pretrained"] and Path(column["pretrained"]).name
    return found


def load(folder: Path, model: nn.Module | None, overrides: Mapping[str, Any]) -> Predictor:
    fixed = [key for key in overrides if not key.startswith("data.")]
    fixed += overrides.keys() & {"data.negative_sampling"}  # the program holds it
    if fixed or model is not None:
        raise Error(
            f"{folder} is an export, whose {fixed[0] if fixed else 'model'} is fixed. Leave that "
            "out: only the `data.` keys that say how files are read can change."
        )

    def amended(data: DataConfig) -> DataConfig:
        return load_config({"data": data, "features": {"label": "unread"}}, overrides).data

    return predictor.read(folder, amended, _replanned)


def _replanned(stored: Mapping[str, Any], schema: Schema) -> Spec:
    config = load_config(stored, {"mesh": {"nodes": 1, "local": 1}, "train.kernels": False})
    if config.model.name not in models.BUILT_IN:  # nothing is imported on an export's word
        raise Error(f"The export's model {show(config.model.name)} is no built-in one.")
    return plan.scoring_spec(config, schema, models.build(config.model))
