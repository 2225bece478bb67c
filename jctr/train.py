"""`python -m jctr.train CONFIG [key=value ...]`, which is `jctr train`."""

import sys

from jctr.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    main()
