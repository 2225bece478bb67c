"""Writes that appear whole or not at all."""

import contextlib
import ctypes
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from jctr.errors import Error

_PREFIX, _LOCK = ".jctr-", ".lock"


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
    """Yields a path of the same name to write a file or a folder to, which becomes `path` if all
    goes well. What killed writes have left beside it is cleared."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        _clear_abandoned(path.parent)
        with (
            tempfile.TemporaryDirectory(prefix=_PREFIX, dir=path.parent) as folder,
            filelock.FileLock(Path(folder, _LOCK)),
        ):
            (draft := Path(folder, "draft", path.name)).parent.mkdir()
            yield draft
            if draft.is_dir() and path.is_dir() and any(path.iterdir()):
                _swap(draft, path)
            else:
                draft.replace(path)
        shutil.rmtree(_aside(path), ignore_errors=True)


def current(folder: Path) -> Path:
    """A folder, or its last contents if it is gone because its replacement was cut short."""
    return _aside(folder) if not folder.exists() and _aside(folder).exists() else folder


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def remove(folder: Path) -> None:
    """Renames a folder before emptying it, so that a crash can't leave half of it in place."""
    with writing(folder):
        for earlier in folder.parent.glob(".removed-*"):
            shutil.rmtree(earlier, ignore_errors=True)
        shutil.rmtree(folder.rename(folder.with_name(f".removed-{os.getpid()}-{folder.name}")))


def _swap(draft: Path, folder: Path) -> None:
    """In one step, or in two on a file system that can't, such as NFS."""
    if not _exchanged(os.fsencode(draft), os.fsencode(folder)):
        shutil.rmtree(_aside(folder), ignore_errors=True)
        folder.rename(_aside(folder))
        try:
            draft.rename(folder)
        except BaseException:
            _aside(folder).rename(folder)
            raise


def _exchanged(first: bytes, second: bytes) -> bool:
    """Python has no call for this."""
    libc, here, exchange = ctypes.CDLL(None), -100, 2
    if hasattr(libc, "renameat2"):
        return not libc.renameat2(here, first, here, second, exchange)
    return hasattr(libc, "renamex_np") and not libc.renamex_np(first, second, exchange)


def _aside(folder: Path) -> Path:
    return folder.parent / f".{folder.name}.jctr-replaced"


def _clear_abandoned(parent: Path) -> None:
    """A live write holds its folder's lock from before it puts anything else there."""
    for folder in parent.glob(_PREFIX + "?" * 8):
        with contextlib.suppress(OSError):
            begun = any(path.name != _LOCK for path in folder.iterdir())
            if begun or time.time() - folder.stat().st_mtime > 60:
                with filelock.FileLock(folder / _LOCK, timeout=0):
                    shutil.rmtree(folder)
