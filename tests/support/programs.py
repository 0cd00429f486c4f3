"""Running other programs. One that is missing fails the test."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, env=None, check=True, timeout=120, text=True, **options):
    result = subprocess.run(
        [str(part) for part in command],
        env=os.environ | (env or {}),
        capture_output=True,
        text=text,
        timeout=timeout,
        **options,
    )
    assert result.returncode == 0 or not check, f"{result.stdout}\n{result.stderr}"
    return result


def python(source, *arguments, **options):
    """Run a program in a process of its own, for what changes a whole process."""
    return run(sys.executable, "-c", textwrap.dedent(source), *arguments, **options)


def openssl(*arguments, **options):
    return run("openssl", *arguments, text=False, **options).stdout
