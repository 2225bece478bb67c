"""`jctr convert`."""

import dataclasses
import enum
import functools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import typer

from jctr._util.atomic import atomic_file
from jctr._util.console import note
from jctr._util.paths import user_path
from jctr.api.splits import SPLITS
from jctr.data.config import DataConfig, RawLayout
from jctr.data.io import listing, readers
from jctr.data.io.hugectr import sample_writers
from jctr.data.io.samples import Columns, Samples
from jctr.data.io.source import Source
from jctr.errors import Error, show
from jctr.hugectr import criteo

_LIST = "_file_list.txt"

From = enum.StrEnum("From", ["auto", "criteo", "norm", "raw", "raw-float", "parquet"])
To = enum.StrEnum("To", ["norm", "raw", "raw-float", "parquet"])
Check = enum.StrEnum("Check", {"Sum": "Sum", "None": "None"})
KeyType = enum.StrEnum("KeyType", {"I32": "I32", "I64": "I64"})


class _Input(NamedTuple):
    splits: list[Iterator[Samples]]
    columns: Columns
    lists: list[str]
    """The slots that don't always hold one key."""
    key_type: str
    facts: dict[str, Any]


def convert(
    inputs: Annotated[
        list[str],
        typer.Argument(
            help="Train, and if any, valid and test: each a file, list, folder or glob."
        ),
    ],
    output: Annotated[Path, typer.Option(help="A new folder.")],
    to: Annotated[To, typer.Option(case_sensitive=False, help="The format to write.")] = To["norm"],
    source: Annotated[
        From,
        typer.Option("--from", case_sensitive=False, help="By default, text is a raw Criteo log."),
    ] = From["auto"],
    check: Annotated[Check, typer.Option(case_sensitive=False, help="For Norm.")] = Check["Sum"],
    key_type: Annotated[
        KeyType | None,
        typer.Option(case_sensitive=False, help="By default the input's, and I64 for Parquet."),
    ] = None,
    rows_per_file: Annotated[
        int, typer.Option(min=1, help="For Norm and Parquet.")
    ] = sample_writers.ROWS_PER_FILE,
    crosses: Annotated[
        bool, typer.Option(help="Criteo: add a first slot with two crosses, for Wide & Deep.")
    ] = False,
    normalize_dense: Annotated[
        bool | None, typer.Option(help="Criteo: scale numbers to [0, 1]. On, unless --to raw.")
    ] = None,
    local_keys: Annotated[
        bool, typer.Option(help="Criteo: count keys from 0 in each slot, for slot_size_array.")
    ] = False,
    labels: Annotated[int, typer.Option(min=1, help="Labels in a Raw input's record.")] = 1,
    dense: Annotated[int, typer.Option(min=0, help="Dense values in a Raw input's record.")] = 13,
    slots: Annotated[int, typer.Option(min=0, help="Slots in a Raw input's record.")] = 26,
    slot_sizes: Annotated[
        str, typer.Option(help="Raw or Parquet input: add these slots' offsets to the keys.")
    ] = "",
    log_dense: Annotated[
        bool, typer.Option(help="Write ln(1 + x) for each dense x, as integer Raw is read.")
    ] = False,
) -> None:
    """Write HugeCTR's Norm, Raw or Parquet, from one of those or from a raw Criteo log."""
    if len(inputs) > len(SPLITS):
        raise Error(
            f"{len(inputs)} inputs were given, for train, valid and test. To give one of those "
            "several files, name their folder or list, or put a glob in quotes."
        )
    output = user_path(output)
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise Error(f"{output} already exists. Remove it, or name another folder.")
    form = source.value if source != "auto" else _format_of(inputs[0])
    if form == "criteo":
        if slot_sizes:
            raise Error("--slot-sizes doesn't apply to a Criteo log, whose sizes are counted.")
        normalize = to != "raw" if normalize_dense is None else normalize_dense
        found = _from_criteo(inputs, to, crosses, normalize, local_keys)
    elif crosses or local_keys or normalize_dense is not None:
        raise Error("--crosses, --normalize-dense and --local-keys apply only to a Criteo log.")
    else:
        layout = RawLayout(labels=labels, dense=dense, slots=slots, floats=form == "raw-float")
        stated: Any = form.removesuffix("-float")
        config = DataConfig(format=stated, raw=layout, slot_sizes=_sizes(slot_sizes))
        found = _from_hugectr(inputs, config)
    if log_dense:
        found = found._replace(splits=[map(_logged, chunks) for chunks in found.splits])
    elif form != "criteo" and found.columns.dense and (form == "raw") != (to == "raw"):
        note("Dense values are copied as stored, but only integer Raw is read as ln(1 + x).")
    found = found._replace(key_type=key_type or ("I64" if to == "parquet" else found.key_type))

    facts = {"format": to.removesuffix("-float").title(), **_layout(found, to, check)}
    with atomic_file(final := output.resolve()) as folder:
        for split, chunks in zip(SPLITS, found.splits, strict=False):
            name, rows = _write(folder, final, split, chunks, found, to, check, rows_per_file)
            note(f"Converted {rows:,} rows for {split}")
            prefix = {"train": "", "valid": "eval_", "test": "test_"}[split]
            facts |= {f"{prefix}source": str(output / name), f"{prefix}num_samples": rows}
    print(json.dumps(facts))


def _format_of(data: str) -> str:
    form, _ = readers.identify(listing.expand(data)[0])
    if form.startswith("lib"):
        raise Error(f"{data} is {form}, which jctr doesn't convert. Train on it as it is.")
    return {"text": "criteo", "parquet_set": "parquet"}.get(form, form)


def _sizes(text: str) -> tuple[int, ...] | None:
    sizes = [size.strip() for size in text.split(",")] if text else []
    if not all(size.isdecimal() and len(size) < 13 for size in sizes):
        raise Error(f"--slot-sizes is {show(text)}. List a size for each slot, as in 1000,50,8.")
    return tuple(map(int, sizes)) or None


def _open(inputs: list[str], config: DataConfig) -> list[Source]:
    sources = [Source.open(data, "given", config, "label") for data in inputs]
    for data, source in zip(inputs, sources, strict=True):
        if not source.rows:
            raise Error(f"{data} has no rows. Leave it out.")
    return sources


def _from_criteo(
    inputs: list[str], to: str, crosses: bool, normalize: bool, local_keys: bool
) -> _Input:
    if crosses and (local_keys or to.startswith("raw")):
        raise Error("--crosses puts two keys in a slot, which neither Raw nor --local-keys allows.")
    sources = _open(inputs, criteo.LOG)
    for source in sources:
        source.require(criteo.COLUMNS.names)
    ranks = criteo.Ranks.fit(sources, crosses=crosses)
    columns = Columns.numbered(1, len(criteo.COLUMNS.dense), len(criteo.COLUMNS.slots) + crosses)
    return _Input(
        [ranks.samples(each, normalize=normalize, local_keys=local_keys) for each in sources],
        columns,
        list(columns.slots[:crosses]),
        "I32",
        {"slot_size_array": ranks.sizes} if local_keys else {"keys": sum(ranks.sizes)},
    )


def _from_hugectr(inputs: list[str], config: DataConfig) -> _Input:
    sources = _open(inputs, config)
    first, lists = sources[0].files[0], set()
    for file in (file for source in sources for file in source.files):
        if file.features is None:
            raise Error(
                f"{file.name} doesn't say which columns are labels, numbers and ids. Give a file "
                "list, with a _metadata.json beside the files."
            )
        if file.columns != first.columns:
            raise Error(f"{file.name} and {first.name} have different columns. Convert them apart.")
        dense, slots = file.features
        lists |= {column.name for column in slots if column.pooling}
    columns = Columns.numbered(len(first.columns) - len(dense) - len(slots), len(dense), len(slots))
    block = sources[0].first_block(columns.names)
    kinds = [block.column(name).type for name in columns.slots]
    wide = any(getattr(kind, "value_type", kind) in (pa.int64(), pa.uint64()) for kind in kinds)
    splits = [s.map(lambda _, block: Samples.read(block, columns), columns.names) for s in sources]
    return _Input(list(splits), columns, sorted(lists), "I64" if wide else "I32", {})


def _logged(chunk: Samples) -> Samples:
    dense = np.sign(chunk.dense) * np.log1p(np.abs(chunk.dense))
    return dataclasses.replace(chunk, dense=dense)


def _layout(found: _Input, to: str, check: str) -> dict[str, Any]:
    """What a config must say of the output, in HugeCTR's words."""
    sizes = dict(zip(("label_dim", "dense_dim", "slot_num"), map(len, found.columns), strict=True))
    if to.startswith("raw"):
        return {"float_label_dense": to == "raw-float", **sizes, **found.facts}
    checked = {"check": check} if to == "norm" else {}
    return {**checked, "input_key_type": found.key_type, **sizes, **found.facts}


def _write(
    folder: Path,
    final: Path,
    split: str,
    chunks: Iterable[Samples],
    found: _Input,
    to: str,
    check: str,
    rows_per_file: int,
) -> tuple[Path, int]:
    """Writes a split in a folder that will become `final`. Returns its name there, and its rows."""
    if to.startswith("raw"):
        name = Path(f"{split}.bin")
        return name, sample_writers.write_raw(folder / name, chunks, floats=to == "raw-float")
    if to == "norm":
        suffix, write = "data", functools.partial(sample_writers.write_norm, check=check)
    else:
        suffix = "parquet"
        write = functools.partial(sample_writers.write_parquet, lists=found.lists)
    files = sample_writers.write_files(
        lambda number: folder / split / f"part_{number:06}.{suffix}",
        chunks,
        functools.partial(write, key_type=found.key_type),
        rows_per_file,
    )
    if to == "parquet":
        sample_writers.write_metadata(files, found.columns)
    sample_writers.write_file_list(folder / split / _LIST, [final / split / f.name for f in files])
    return Path(split, _LIST), sum(files.values())
