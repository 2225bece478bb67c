"""Writes the scoring function as a TensorFlow SavedModel. This is the only use of TensorFlow."""

import importlib.util
from pathlib import Path
from typing import Any

import numpy as np

from jctr.errors import Error
from jctr.serving import program as programs
from jctr.serving.inputs import Inputs
from jctr.serving.program import Arrays, Program


def require_tensorflow() -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise Error('The tensorflow format needs TensorFlow: pip install "jctr[tensorflow]".')


def write(folder: Path, program: Program, arrays: Arrays, example: Inputs) -> None:
    """Saves a model whose `serving_default` gives `probability` and `logit` for any batch.

    Each has a column for each of several labels. For a regression, both hold its prediction.
    """
    import tensorflow as tf
    from jax.experimental import jax2tf

    converted = jax2tf.convert(
        program.logits,
        polymorphic_shapes=[None, programs.shapes(example)],
        with_gradient=False,
        native_serialization_platforms=programs.PLATFORMS,
    )
    with tf.device("CPU"):  # a GPU may be full of the trainer's tables
        # As constants, weights would count against a graph's limit of 2 GB.
        weights = {name: tf.Variable(w, trainable=False) for name, w in arrays.items()}

    def serve(**inputs: Any) -> dict[str, Any]:
        logits = converted(weights, inputs)
        return {
            "probability": tf.where(program.regressions, logits, tf.sigmoid(logits)),
            "logit": logits,
        }

    signature = {n: tf.TensorSpec((None, *a.shape[1:]), a.dtype, n) for n, a in example.items()}
    module = tf.Module()
    module.weights = list(weights.values())
    try:
        with programs.without_source_paths():
            function = tf.function(serve, autograph=False).get_concrete_function(**signature)
        tf.saved_model.save(module, str(folder), signatures=function)
    except tf.errors.OpError as error:  # how TensorFlow reports a failed write
        raise OSError(error.message) from None


def predict(folder: Path, inputs: Inputs, model_name: str) -> np.ndarray:
    """The probabilities that TensorFlow computes on a CPU, from the files that were written."""
    import tensorflow as tf

    try:
        with tf.device("CPU"):
            model = tf.saved_model.load(str(folder))
            return np.asarray(model.signatures["serving_default"](**inputs)["probability"])
    except tf.errors.OpError as error:
        reason = error.message.strip().splitlines()[-1].rstrip(".")
        raise Error(
            f"TensorFlow {tf.__version__} can't run the model {model_name}: {reason}. Replace "
            "that operation, upgrade TensorFlow, or export in the jax format."
        ) from None
