from tests.kernels.conftest import target

__all__ = ["target"]
