"""cryptoframe's built-in engines and its benchmark.

Nothing here is public but the `python -m` commands: reach an engine with `cryptoframe.open`.
"""
