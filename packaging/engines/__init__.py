"""In the wheel, makes `python -m engines.bench` run the code in `cryptoframe_engines`."""

import cryptoframe_engines

__path__ = list(cryptoframe_engines.__path__)
