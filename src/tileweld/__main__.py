"""`python -m tileweld` is the `tileweld` command."""

import sys

from .cli.main import main

sys.exit(main())
