"""The host side of jctr: reading files, encoding features and making batches, without JAX."""

from jctr.data.batch import Batch, Lists
from jctr.data.loader.dataset import Dataset

__all__ = ["Batch", "Dataset", "Lists"]
