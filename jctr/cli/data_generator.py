"""`data_generator`, with the arguments and exit codes of HugeCTR's."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from jctr._util.console import note, warn
from jctr._util.paths import user_path
from jctr.data.io.hugectr.sample_writers import ROWS_PER_FILE
from jctr.errors import Error
from jctr.hugectr import generator, parsing

_FAILURE = 255
_FILES = 128


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Error(f"{message}\n{self.format_usage().rstrip()}")


def main(arguments: Sequence[str] | None = None) -> None:
    """Writes random data for a config, or exits with 255."""
    try:
        _generate(_parser().parse_intermixed_args(arguments))
    except Error as error:
        note(f"error: {error}")
        sys.exit(_FAILURE)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="data_generator",
        description="Write random data in the format, and at the paths, of a HugeCTR config.",
    )
    add = parser.add_argument
    add("config", help="The JSON config. For Raw and Parquet, it is all that is needed.")
    add("data_folder", nargs="?", type=user_path, help="Where Norm files go.")
    add("vocabulary_size", nargs="?", type=positive, help="Norm keys are below this.")
    add("max_nnz", nargs="?", type=positive, help="The most keys in a Norm slot.")
    add("file_count", nargs="?", type=positive, help="The same as --files.")
    add("sample_count", nargs="?", type=positive, help="The same as --samples.")
    add("--files", type=positive, help=f"Files in each set (default {_FILES}).")
    add("--samples", type=positive, help=f"Samples in each file (default {ROWS_PER_FILE}).")
    add("--long-tail", choices=generator.TAILS, help="Draw keys from a power law.")
    add("--seed", type=int, default=0, help="Another seed draws other data.")
    return parser


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def _generate(given: argparse.Namespace) -> None:
    config, warnings = parsing.load(given.config)
    for warning in warnings:
        warn(warning)
    form, draw = config.data.format, {"tail": given.long_tail, "seed": given.seed % 2**64}
    counts: dict[str, Any] = {
        "files": given.files or given.file_count or _FILES,
        "samples": given.samples or given.sample_count or ROWS_PER_FILE,
    }
    if form == "Norm":
        if given.max_nnz is None:
            raise Error("For Norm data, give data_folder, vocabulary_size and max_nnz too.")
        folder, vocabulary_size = given.data_folder, given.vocabulary_size
        generator.write_norm(config, folder, vocabulary_size, given.max_nnz, **counts, **draw)
    elif given.data_folder:
        raise Error(f"For {form} data, the config gives the paths and sizes. Give it alone.")
    elif form == "Parquet":
        generator.write_parquet(config, **counts, **draw)
    elif given.files or given.samples:
        raise Error("For Raw data, the config's num_samples and eval_num_samples give the counts.")
    else:
        generator.write_raw(config, **draw)


if __name__ == "__main__":
    main()
