"""Starts the devices while other work goes on."""

import jax
import numpy as np

from jctr._util import threads


def start() -> None:
    """A GPU takes half a second to start, and longer to set memory aside for its first array."""
    threads.in_background(lambda: jax.device_put(np.zeros(1, np.float32), jax.local_devices()[0]))
