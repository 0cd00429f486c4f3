import json
import sys
from unittest.mock import Mock

import pytest

from cryptoframe_engines.bench._workloads import Workload, make_key
from cryptoframe_engines.bench.command import _options
from support.programs import ROOT, run


@pytest.fixture(autouse=True)
def compiled_once(monkeypatch):
    """Each run starts several Pythons, and compiling the source would be half of their work."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Runs the command briefly, in a folder that is also where it keeps temporary files."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def bench(*arguments, status=0, **options):
        command = sys.executable, "-m", "engines.bench", "--seconds", "0.05", *arguments
        result = run(*command, check=False, cwd=tmp_path, **options)
        assert result.returncode == status, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result

    return bench


@pytest.fixture
def rows(bench):
    def rows(*arguments, **options):
        return json.loads(bench(*arguments, "--json", "-", **options).stdout)["results"]

    return rows


@pytest.fixture
def complaint(bench, tmp_path, monkeypatch, capsys):
    """What the command says of a mistake. One in the arguments needs no process to find it."""

    def complaint(arguments, status, **options):
        if status != 2:
            return bench(*arguments, status=status, **options).stderr
        monkeypatch.chdir(tmp_path)
        with pytest.raises(SystemExit, match="2"):
            _options.parse(arguments)
        return capsys.readouterr().err

    return complaint


@pytest.fixture
def workload_of(software):
    return lambda case: Workload(software, make_key(software, case.spec), case)


@pytest.fixture
def idle_pool():
    """A pool with no workers, for tests that replace the timing itself."""
    pool = Mock(size=1, call=lambda *_: [{}], with_device_info=lambda row: row)
    pool.name, pool.prepare.return_value = "hsm", None
    return pool


@pytest.fixture
def odd_engine(tmp_path, monkeypatch):
    """Installs tests/support/odd_engine.py as the engine `odd`."""
    info = tmp_path / "site/odd-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: odd\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[cryptoframe.engines]\nodd = support.odd_engine:Odd\n")
    monkeypatch.setenv("PYTHONPATH", f"{info.parent}:{ROOT / 'tests'}")
