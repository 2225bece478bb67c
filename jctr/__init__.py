"""Click-through-rate models in JAX."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jctr._public import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        """Names are imported on first use, so that a command can start its GPU meanwhile."""
        if importlib.util.find_spec(f"jctr.{name}"):
            return importlib.import_module(f"jctr.{name}")
        public = importlib.import_module("jctr._public")
        globals().update({each: getattr(public, each) for each in ("__all__", *public.__all__)})
        if name not in globals():
            raise AttributeError(f"module 'jctr' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return __getattr__("__all__")
