"""`python -m semiring_hmm`."""

import sys

from .cli import main

sys.exit(main())
