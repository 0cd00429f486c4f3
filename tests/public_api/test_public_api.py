"""The public surface changes only on purpose, and keeps all that each release had."""

import ast
import sys
from pathlib import Path

import pytest

from support.programs import ROOT, run

FOLDER = Path(__file__).parent
RELEASES = sorted(FOLDER.glob("release-*.txt"))


@pytest.fixture(scope="module")
def surface():
    return run(sys.executable, ROOT / "scripts/public_api.py").stdout.splitlines()


def parameters(signature):
    """Return the positional parameters' names, and each parameter's default or else None."""
    found = ast.parse(f"def f{signature or '()'}: pass").body[0].args
    unnamed = [""] * len(found.posonlyargs)
    positional = [each.arg for each in found.posonlyargs + found.args]
    defaults = [None] * (len(positional) - len(found.defaults)) + found.defaults + found.kw_defaults
    names = positional + [each.arg for each in found.kwonlyargs]
    by_name = {n: d and ast.unparse(d) for n, d in zip(names, defaults, strict=True)}
    by_name |= {"*": "()"} if found.vararg else {}
    by_name |= {"**": "{}"} if found.kwarg else {}
    return unnamed + positional[len(unnamed) :], by_name


def accepts_every_call(old, new):
    (old_order, old_defaults), (new_order, new_defaults) = parameters(old), parameters(new)
    return (
        new_order[: len(old_order)] == old_order
        and old_defaults.keys() <= new_defaults.keys()
        and all(default in (None, new_defaults[name]) for name, default in old_defaults.items())
        and all(new_defaults[name] for name in new_defaults.keys() - old_defaults.keys())
    )


def by_name(lines):
    parts = (line.removesuffix(" required").partition("(") for line in lines)
    return {name: bracket + rest for name, bracket, rest in parts}


def breaks(released, current):
    """Return the lines that show a program written for the release to stop working."""
    old, new = by_name(released), by_name(current)
    lost = [
        name + signature
        for name, signature in old.items()
        if name not in new or (signature and not accepts_every_call(signature, new[name]))
    ]
    demands = [line for line in current if line.endswith(" required") and line not in released]
    return lost + [line for line in demands if line.partition(":")[0] in old]


def test_the_snapshot_is_current(surface):
    assert surface == (FOLDER / "current.txt").read_text().splitlines(), (
        "if the change is meant: python scripts/public_api.py > tests/public_api/current.txt"
    )


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_all_that_a_release_had_still_works(surface, release):
    assert breaks(release.read_text().splitlines(), surface) == []


@pytest.mark.parametrize(
    ("old", "new", "compatible"),
    [
        ("f(a, *, b=1)", "f(a=None, b=1, *, c=2)", True),
        ("run: --in VALUE required", "run: --in VALUE", True),
        ("run", "run\nother\nother: --in required", True),
        ("f(a)", "g(a)", False),
        ("f(a)", "f(b)", False),
        ("f(a, b)", "f(a, *, b)", False),
        ("f(a=1)", "f(a=2)", False),
        ("f(a=1)", "f(a)", False),
        ("f(a)", "f(a, *, b)", False),
        ("f(**options)", "f()", False),
        ("run: --quiet", "run: --quiet VALUE", False),
        ("run", "run\nrun: --in required", False),
    ],
)
def test_what_counts_as_a_break(old, new, compatible):
    assert (not breaks(old.splitlines(), new.splitlines())) == compatible
