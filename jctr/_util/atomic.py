"""Writes that appear whole or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jctr.errors import Error


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failed write, such as on a full disk, into a user's error."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise Error(f"{path} can't be written: {reason}. Check the path and the disk.") from None


@contextlib.contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yields a path of the same name to write to, which becomes `path` if all goes well."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".jctr-", dir=path.parent) as folder:
            yield (temporary := Path(folder, path.name))
            temporary.replace(path)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def remove(folder: Path) -> None:
    """Renames a folder before emptying it, so that a crash can't leave half of it in place."""
    with writing(folder):
        for earlier in folder.parent.glob(".removed-*"):
            shutil.rmtree(earlier, ignore_errors=True)
        shutil.rmtree(folder.rename(folder.with_name(f".removed-{os.getpid()}-{folder.name}")))
