import jax
import pytest

from tests.kernels.conftest import capability

__all__ = ["capability"]


@pytest.fixture(autouse=True, scope="module")
def quick_compilation():
    """On a CPU these tests spend their time compiling, most of it in LLVM's optimizer."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", jax.default_backend() == "cpu")
    yield
    jax.config.update("jax_disable_most_optimizations", before)
