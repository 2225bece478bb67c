"""As a script, runs the example in each public docstring, from the names that api.md sets up."""

import doctest
import sys

from jctr import precision
from tests.docs import examples
from tests.promises import surface

if __name__ == "__main__":
    (block,) = examples.blocks(examples.ROOT / "docs" / "api.md", "python")
    exec(block.text, names := {})
    runner = doctest.DocTestRunner()
    for path, value in surface.everything().items():
        test = doctest.DocTestParser().get_doctest(surface.docstring(value), names, path, None, 0)
        with precision.using():  # puts back a default that the example changes
            runner.run(test)
    failed, attempted = runner.summarize()
    sys.exit(failed or not attempted)
