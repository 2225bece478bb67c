"""The lines that HugeCTR prints, which people's scripts parse."""

import time

from jctr._util.console import is_primary, printable

VERSION = "HugeCTR Version: 2.2"


def line(text: str) -> None:
    if is_primary():
        print(printable(text), flush=True)


def info(text: str) -> None:
    line(f"{time.strftime('[%dd%Hh%Mm%Ss]')}[HUGECTR][INFO]: {text}")


def event(started: float, name: str, *values: object) -> None:
    """An MLPerf-style line, stamped with the milliseconds since `started`."""
    stamp = f"{1000 * (time.monotonic() - started):.2f}" if name != "init_start" else 0
    shown = (format(value, "g") if isinstance(value, float) else value for value in values)
    line(f"[{', '.join(map(str, [stamp, name, *shown]))}, ]")
