"""`python -m tensorcore`."""

import sys

from tensorcore._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
