"""`python -m jctr`, which is `jctr`."""

from jctr.cli import main

if __name__ == "__main__":
    main()
