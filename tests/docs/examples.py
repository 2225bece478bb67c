"""Runs the fenced blocks of a Markdown page in order, as a reader would in an empty folder.

`python` blocks share one interpreter, and `sh` blocks run in Bash. A block whose first line is a
comment such as `# job.yaml` is saved under that name instead. Commands that need other machines or
data go in a `console` block, and any block is left out if a `<!-- not run -->` line precedes it.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
_FENCE = re.compile(r"^(<!-- not run.*?-->\s*)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    text: str
    line: int

    @property
    def file(self):
        named = re.match(r"# (\w+\.(py|yaml))\n", self.text)
        return named and named[1]


def blocks(page, *languages):
    text = Path(page).read_text(encoding="utf-8")
    return [
        Block(found[2], found[3], text.count("\n", 0, found.start(3)))
        for found in _FENCE.finditer(text)
        if not found[1] and found[2] in languages
    ]


def environment(python=sys.executable, *, checkout=True):
    """One CPU device, and the `jctr` command that belongs to this Python."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return variables | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "1",
        "MPLBACKEND": "agg",
        "PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}",
        **({"PYTHONPATH": str(ROOT)} if checkout else {}),
    }


def run(page, folder, python=sys.executable, *, checkout=True):
    """Runs a page's examples in a new process, and returns what they printed."""
    variables = environment(python, checkout=checkout)
    done = subprocess.run(
        [python, "-u", __file__, page], cwd=folder, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{done.stderr[-3000:]}\n{__doc__}"
    return done.stdout


def _follow(page):
    sys.path[0] = ""
    names = {"__name__": "__main__"}
    for block in blocks(page, "python", "sh", "yaml"):
        if block.file:
            Path(block.file).write_text(block.text, encoding="utf-8")
        elif block.language == "python":
            exec(compile("\n" * block.line + block.text, page, "exec"), names)
        elif block.language == "sh":
            subprocess.run(["bash", "-euo", "pipefail", "-c", block.text], check=True)


if __name__ == "__main__":
    _follow(sys.argv[1])
