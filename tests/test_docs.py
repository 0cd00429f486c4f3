"""The examples in the README and the docs, run as a reader would run them."""

import os
import platform
import re
import sys
import tomllib
from pathlib import Path

import pytest

import cryptoframe as cf
from cryptoframe import _config
from support.programs import ROOT, python, run
from support.tokens import add_token

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TOY_PAGE = ROOT / "docs/reference/writing-an-engine.md"
TESTED_ELSEWHERE = {  # each page whose examples need more than these tests set up, and its test
    "monitoring.md": "tests/integrations/test_monitoring.py",
    "key-lifecycle.md": "tests/cli/test_key_lifecycle.py",
    "recipes.md": "tests/integrations/test_recipes.py",
    "writing-an-engine.md": "tests/test_docs.py",
    "awskms.md": "tests/awskms/test_applications.py",
    "vault.md": "tests/vault/test_applications.py",
}
EXPECTED_OUTPUT = {"engines.bench": " wall", "cryptoframe verify": "Verified OK"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    found = [page for page in PAGES if blocks(page, language) and page.name not in TESTED_ELSEWHERE]
    assert found
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


@pages_with("python")
def test_python_examples(page, softhsm, tmp_path):
    (tmp_path / "pin.txt").write_text(add_token(softhsm, "prod").pin)
    assert python("\n".join(blocks(page, "python")), cwd=tmp_path).stderr == ""


@pages_with("sh")
def test_shell_examples(page, tmp_path):
    folder = tmp_path / "a & b%41"
    folder.mkdir()
    (folder / "softhsm-config").symlink_to(ROOT / "softhsm-config")
    briefly = 'python() { [[ $1 == -m ]] && set -- "$@" --seconds 0.01; command python "$@"; }\n'
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    path["NSS_MAX_MP_PBE_ITERATION_COUNT"] = "10"  # The default makes each use of a key slow.
    script = "\n".join(blocks(page, "sh"))
    output = run("bash", "-ec", briefly + script, cwd=folder, env=path).stdout
    for command, expected in EXPECTED_OUTPUT.items():
        assert command not in script or expected in output


@pytest.mark.parametrize(("page", "test"), TESTED_ELSEWHERE.items())
def test_the_other_pages_have_their_own_tests(page, test):
    assert Path(page).stem in (ROOT / test).read_text()


def test_the_configuration_examples_open(softhsm, tmp_path, monkeypatch):
    (tmp_path / "pin.txt").write_text(add_token(softhsm, "prod").pin)
    monkeypatch.setenv("CRYPTOFRAME_CONFIG", str(file := tmp_path / "config.toml"))
    file.write_text(*blocks(ROOT / "docs/guide/configuration.md", "toml"))
    with cf.open() as laptop, cf.open("production") as production:
        assert (laptop.holds_keys, production.holds_keys) == (False, True)
    file.write_text(*blocks(ROOT / "docs/guide/metaslot.md", "toml"))
    assert _config.file.load().entries.keys() == {"east", "west", "pair"}


def test_the_toy_engine_is_found_by_entry_point_and_keeps_the_contract(tmp_path):
    sources = blocks(TOY_PAGE, "python")
    assert len(sources[0].splitlines()) < 60
    for source in sources:
        (tmp_path / source.split()[1]).write_text(source)
    [(group, points)] = tomllib.loads(*blocks(TOY_PAGE, "toml"))["project"]["entry-points"].items()
    info = tmp_path / "toy-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{group}]\ntoy = {points['toy']}\n")
    command = sys.executable, "-m", "pytest", "-q", "test_toy.py"
    summary = re.search(
        r"(\d+) ran on the engine and (\d+) were", run(*command, cwd=tmp_path).stdout
    )
    assert 10 < int(summary[1]) < 40 < int(summary[2])

    (tmp_path / "toy.py").write_text(sources[0].replace("sign(digest,", "sign(digest[::-1],"))
    assert " failed" in run(*command, "-x", cwd=tmp_path, check=False).stdout


def test_the_api_reference_lists_every_public_name():
    page = (ROOT / "docs/reference/api.md").read_text()
    assert sorted(re.findall(r"^::: cryptoframe\.(\w+)", page, re.MULTILINE)) == sorted(cf.__all__)


def capabilities(page, columns):
    """Map each key type and operation to the answers in these columns."""
    headings, _, *rows = (
        [cell.strip() for cell in line.strip("|").split("|")]
        for line in page.splitlines()
        if line.startswith("|")
    )
    return {
        (key_type, row[1]): [row[headings.index(column)] for column in columns]
        for row in rows
        for key_type in row[0].split(", ")
    }


@pytest.mark.conda
def test_the_table_of_capabilities_is_current():
    generated = run(sys.executable, ROOT / "scripts/capabilities.py", timeout=280).stdout
    page = (ROOT / "docs/reference/capabilities.md").read_text()
    same_everywhere = "software", "mau", "multibuffer", "vault", "awskms", "NSS 3.129"
    assert capabilities(generated, same_everywhere) == capabilities(page, same_everywhere)
    if platform.freedesktop_os_release()["PRETTY_NAME"] in page:  # so it has the same modules
        assert generated == page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
