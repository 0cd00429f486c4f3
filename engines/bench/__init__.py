"""`python -m engines.bench` times engines through the library's public API.

The files in this folder are the driver; start at `_driver.py`. It turns cases into rows of results,
and `pairing.py` turns two rows into a ratio. These folders stand on it:

- `compare/` gets more rows from `openssl speed` and from saved files;
- `report/` turns rows into tables, findings and files;
- `command/` is the command line, which joins those two to the driver;
- `https/` is a second command, which times nginx's handshakes.
"""
