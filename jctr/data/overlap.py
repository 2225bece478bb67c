"""Keeps a file from being in two splits, or twice in one."""

import functools
import os
from collections.abc import Mapping, Sequence

from jctr._util.console import note
from jctr.data.io.base import File
from jctr.errors import Error


def apart(splits: Mapping[str, Sequence[File]]) -> dict[str, list[File]]:
    """The files of each split, less repeats, and less those that a later split is scored on."""
    left = {split: _once(split, files) for split, files in splits.items()}
    # Most files differ in size or in a sample of their bytes, and needn't be read through.
    sampled = functools.cache(lambda file: (file.stored or file).fingerprint())
    tests = _rows, sampled, functools.cache(lambda file: (file.stored or file).whole_digest())

    def same(a: File, b: File) -> bool:
        return _may_be_same(a, b) and all(test(a) == test(b) for test in tests)

    for split, later in ("train", "valid"), ("train", "test"), ("valid", "test"):
        own, scored = left.get(split, []), left.get(later, [])
        shared = [a for a in own if any(same(a, b) for b in scored)]
        if shared and len(shared) < len(own):
            note(f"Left out of the {split} data, as it is {later} data: {_names(shared)}")
            left[split] = [file for file in own if file not in shared]
        elif shared and split == "train":
            raise Error(
                f"All the training data ({_names(shared)}) is {later} data too, so its scores "
                f"would only show what the model has memorised. Give other {later} data, or none."
            )
    return left


def _once(split: str, files: Sequence[File]) -> list[File]:
    by_place: dict[object, list[File]] = {}
    kept, repeats = [], []
    for file in files:
        earlier = by_place.setdefault(_place(file), [])
        if any(_may_be_same(file, other) for other in earlier):
            repeats.append(file)
        else:
            earlier.append(file)
            kept.append(file)
    if repeats:
        note(f"Listed twice in the {split} data, and read once: {_names(repeats)}")
    return kept


def _may_be_same(a: File, b: File) -> bool:
    """Equal bytes in two partitions are different rows. A file named by itself is in none."""
    return all(b.partition.get(key, value) == value for key, value in a.partition.items())


def _place(file: File) -> object:
    try:
        found = os.stat(file.name)  # noqa: PTH116 (Path would fold a URI's slashes)
    except OSError:
        return file.name
    return (found.st_dev, found.st_ino) if found.st_ino else file.name


def _rows(file: File) -> int:
    return sum(sum(part.rows) for part in file.parts)


def _names(files: Sequence[File]) -> str:
    return files[0].name + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")
