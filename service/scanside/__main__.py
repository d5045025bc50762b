import sys

from scanside.cli import main

sys.exit(main())
