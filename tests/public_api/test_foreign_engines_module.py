"""An application may have an `engines` module of its own. The library never imports it."""

import sys
from pathlib import Path

import pytest

from support.programs import python, run


@pytest.fixture
def application(tmp_path):
    (tmp_path / "engines.py").write_text("import os; os.abort()")
    return {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path)}}


def test_every_engine_loads_and_those_of_this_machine_sign(application, softhsm):
    program = """
        import sys
        from importlib.metadata import entry_points
        import cryptoframe as cf

        for point in entry_points(group="cryptoframe.engines"):
            point.load().why_unavailable()
        for spec in sys.argv[1:]:
            with cf.open(spec) as engine:
                print(len(engine.generate_key(cf.RSA(2048)).sign(b"message")))
    """
    specs = "software", "mau:pace=false", softhsm.spec, "metaslot:engines=mau,software"
    assert python(program, *specs, **application).stdout.split() == ["256"] * len(specs)


def test_the_command_works(application, softhsm):
    command, engine = Path(sys.executable).with_name("cryptoframe"), ("--engine", softhsm.spec)
    run(command, "generate", "p256", "--label", "signer", *engine, **application)
    assert "signer" in run(command, "list", "keys", *engine, **application).stdout
    assert "software" in run(command, "list", "engines", **application).stdout
