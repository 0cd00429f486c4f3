import re
import shutil
import sys
from pathlib import Path

from support.programs import run


def test_an_engine_of_the_first_release_still_passes_the_contract(tmp_path):
    """In a process of its own, as its author would run it."""
    shutil.copy(Path(__file__).with_name("version_1_engine.py"), tmp_path / "test_engine.py")
    output = run(sys.executable, "-m", "pytest", "-q", cwd=tmp_path, timeout=280).stdout
    summary = r"of (\d+) cases passed, (\d+) ran on the engine and (\d+) were refusals"
    passed, ran, refusals = map(int, re.search(summary, output).groups())
    assert f"\n{passed} passed" in output
    assert passed == ran + refusals
    assert ran > 180  # all that the release had, but for streams and digests
    assert refusals > 50  # all that came later
