"""For `python -m holoserve.cli` and `torchrun -m holoserve.cli`."""

import sys

from holoserve.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
