"""cryptoframe's built-in engines and its benchmark.

The library imports this folder as `cryptoframe_engines`, so that an application's own `engines`
module cannot hide it. Nothing here is public but the `python -m engines.…` commands.
"""
