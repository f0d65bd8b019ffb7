"""Entry point of ``python -m halftile``."""

import sys

from halftile.cli import main

if __name__ == "__main__":
    sys.exit(main())
