"""`python -m scanside`."""

import sys

from scanside.cli import program

sys.exit(program())
