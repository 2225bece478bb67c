"""An ONNX model that takes raw columns. Only `file.py` needs the onnx and onnxruntime packages."""

from jctr.serving.onnx.file import predict, require_onnx, write
from jctr.serving.onnx.model import Model, build
from jctr.serving.onnx.words import Origin

__all__ = ["Model", "Origin", "build", "predict", "require_onnx", "write"]
