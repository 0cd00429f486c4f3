"""The public names, signatures and flags change only on purpose."""

import sys
from pathlib import Path

from support.programs import ROOT, run


def test_the_snapshot_is_current():
    surface = run(sys.executable, ROOT / "scripts/public_api.py").stdout
    assert (
        surface.splitlines() == Path(__file__).with_name("current.txt").read_text().splitlines()
    ), "if the change is meant: python scripts/public_api.py > tests/public_api/current.txt"
