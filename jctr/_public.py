"""The names that `jctr` offers."""

from jctr import dynamic, kv, models, precision, routing
from jctr._version import __version__
from jctr.analysis.comparison import Comparison
from jctr.api.classifier import Classifier
from jctr.api.fit import fit
from jctr.api.prepare import prepare
from jctr.api.run import Run, load
from jctr.api.search.compare import compare
from jctr.api.search.tune import Tuned, tune
from jctr.api.splits import Data
from jctr.config import Config
from jctr.data import Batch
from jctr.errors import Error
from jctr.models import Features
from jctr.serving import Predictor
from jctr.training.callbacks.user import Callback
from jctr.training.devices.dispatch import train_steps
from jctr.training.state import Info, Spec, State
from jctr.training.step import apply, init, train_step

__all__ = [
    "Batch",
    "Callback",
    "Classifier",
    "Comparison",
    "Config",
    "Data",
    "Error",
    "Features",
    "Info",
    "Predictor",
    "Run",
    "Spec",
    "State",
    "Tuned",
    "__version__",
    "apply",
    "compare",
    "dynamic",
    "fit",
    "init",
    "kv",
    "load",
    "models",
    "precision",
    "prepare",
    "routing",
    "train_step",
    "train_steps",
    "tune",
]
