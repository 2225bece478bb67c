"""The process's default policy, and PyTorch's calls for changing it.

A run reads the default once, when it is built. No traced code does, so no compiled step goes stale.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from jctr.precision.policy import Kind, Level, Policy, checked_kind

_default = Policy()


def get_default() -> Policy:
    """The policy that fills in what a config's `precision` leaves null.

    >>> precision.get_default().resolve("matmul")
    'highest'
    """
    return _default


@contextlib.contextmanager
def using(policy: Policy | Level | None = None, **changes: Any) -> Iterator[Policy]:
    """Changes the default within a block: to `policy`, or to one level for all, with `changes`.

    The default belongs to the process, not to a thread.

    >>> with precision.using("high", conv="medium") as policy:
    ...     policy.resolve("matmul"), policy.resolve("conv")
    ('high', 'medium')
    """
    global _default
    before = _default
    base = Policy(level=policy) if isinstance(policy, str) else policy or before
    _default = base.replace(**changes)
    try:
        yield _default
    finally:
        _default = before


def set_float32_matmul_precision(level: Level) -> None:
    """Sets the default level of matrix products.

    >>> precision.set_float32_matmul_precision("high")
    """
    _change(matmul=level)


def set_float32_conv_precision(level: Level) -> None:
    """Sets the default level of convolutions.

    >>> precision.set_float32_conv_precision("high")
    """
    _change(conv=level)


def set_float32_rnn_precision(level: Level) -> None:
    """Sets the default level of the products inside recurrent cells.

    >>> precision.set_float32_rnn_precision("high")
    """
    _change(rnn=level)


def get_float32_matmul_precision() -> Level:
    """The default level of matrix products.

    >>> precision.get_float32_matmul_precision()
    'highest'
    """
    return _default.resolve("matmul")


def get_float32_conv_precision() -> Level:
    """The default level of convolutions.

    >>> precision.get_float32_conv_precision()
    'highest'
    """
    return _default.resolve("conv")


def get_float32_rnn_precision() -> Level:
    """The default level of the products inside recurrent cells.

    >>> precision.get_float32_rnn_precision()
    'highest'
    """
    return _default.resolve("rnn")


def set_allow_tf32(flag: bool, op: Kind | None = None) -> None:
    """Puts the kind `op` at `high` or `highest`. Without one, that is both conv and rnn.

    >>> precision.set_allow_tf32(True, "conv")
    """
    _change(**dict.fromkeys(_kinds(op), "high" if flag else "highest"))


def get_allow_tf32(op: Kind | None = None) -> bool:
    """Whether the kind `op` is below `highest`. Without one, whether both conv and rnn are.

    >>> precision.get_allow_tf32()
    False
    """
    return all(_default.resolve(kind) != "highest" for kind in _kinds(op))


def _kinds(op: Kind | None) -> tuple[Kind, ...]:
    return ("conv", "rnn") if op is None else (checked_kind(op),)


def _change(**levels: Any) -> None:
    global _default
    _default = _default.replace(**levels)
