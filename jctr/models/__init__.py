"""Models: Linen modules with `__call__(features, *, train) -> logits`."""

from jctr.models.dcn import DCN
from jctr.models.dcnv2 import DCNv2
from jctr.models.deepfm import DeepFM
from jctr.models.dlrm import DLRM
from jctr.models.features import Features
from jctr.models.layers import MLP
from jctr.models.wide_deep import WideDeep

__all__ = ["DCN", "DLRM", "MLP", "DCNv2", "DeepFM", "Features", "WideDeep"]
