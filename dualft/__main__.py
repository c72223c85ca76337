"""Run the command line as `python -m dualft`."""

import sys

from dualft.cli.main import main

sys.exit(main())
