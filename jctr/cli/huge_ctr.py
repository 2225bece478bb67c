"""`huge_ctr`, with HugeCTR's arguments and exit codes."""

import sys
import traceback
from collections.abc import Sequence

from jctr.checkpoint import storage
from jctr.cli import failure, train
from jctr.errors import Error
from jctr.hugectr import log

FAILED = 255
USAGE = """\
usage: huge_ctr --train config.json [KEY=VALUE ...]
       huge_ctr --version
       huge_ctr --help

Trains under a HugeCTR config of v2.1 to v2.3. KEY=VALUE changes a key of the JSON, as in
solver.max_iter=1000, or one of jctr's own: train.mode=debug, output=FOLDER."""


def main(arguments: Sequence[str] | None = None) -> None:
    match list(sys.argv[1:] if arguments is None else arguments):
        case ["--version"]:
            print(log.VERSION)
        case ["--help"]:
            print(USAGE)
        case ["--train", path, *overrides]:
            storage.quieten()
            try:
                train.train_hugectr(path, overrides)
            except Error as error:
                failure.report(error, FAILED, "Terminated with error")
            except Exception:
                traceback.print_exc()
                failure.report(Error("training failed."), FAILED, "Terminated with error")
        case _:
            print(USAGE, file=sys.stderr)
            sys.exit(FAILED)
    sys.exit(0)
