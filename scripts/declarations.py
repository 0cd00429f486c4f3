"""Compile the pkcs11 engine's C declarations for cffi. Run this after changing declarations.h.

    python scripts/declarations.py

Parsing the declarations at run time would add about 50 ms to the start of every program.
"""

import io
from pathlib import Path

import cffi

HEADER = Path(__file__).parents[1] / "engines/pkcs11/cryptoki/declarations.h"
PREAMBLE = "# Made by scripts/declarations.py from declarations.h.\n"
PREAMBLE += "# ruff: noqa\n# mypy: ignore-errors\n# fmt: off\n"


def parsed() -> cffi.FFI:
    ffi = cffi.FFI()
    ffi.cdef(HEADER.read_text())
    return ffi


if __name__ == "__main__":
    ffi, code = parsed(), io.StringIO()
    ffi.set_source("declarations", None)
    ffi.emit_python_code(code)
    HEADER.with_suffix(".py").write_text(PREAMBLE + code.getvalue())
