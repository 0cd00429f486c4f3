"""`python -m engines.cli`, another name for the `cryptoframe` command."""

import sys

from cryptoframe_cli import main

if __name__ == "__main__":
    sys.exit(main())
