"""Models: Linen modules with `__call__(features, *, train) -> logits`."""

from jctr.models.base import Model
from jctr.models.dcn import DCN as DCN
from jctr.models.dcnv2 import DCNv2 as DCNv2
from jctr.models.deepfm import DeepFM as DeepFM
from jctr.models.dlrm import DLRM as DLRM
from jctr.models.features import Features
from jctr.models.finalmlp import FinalMLP as FinalMLP
from jctr.models.finalnet import FinalNet as FinalNet
from jctr.models.layers import MLP
from jctr.models.mmoe import MMoE as MMoE
from jctr.models.ple import PLE as PLE
from jctr.models.wide_deep import WideDeep as WideDeep

# Importing a model above is all that it takes. A config names it as its file is named.
BY_NAME = {model.__module__.rpartition(".")[2]: model for model in Model.__subclasses__()}

__all__ = ["MLP", "Features"]
__all__ += [model.__name__ for model in BY_NAME.values()]
