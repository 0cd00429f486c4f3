"""On free-threaded Python, importing an extension that is not ready for it turns the GIL on."""

import sysconfig

from support.programs import python


def test_every_module_imports_quietly_and_leaves_the_gil_as_it_was(softhsm, monkeypatch):
    source = """
        import importlib, pkgutil, sys, cryptoframe as cf

        for package in "cryptoframe", "cryptoframe_engines", "cryptoframe_cli":
            path = importlib.import_module(package).__path__
            for module in pkgutil.walk_packages(path, f"{package}."):
                if not module.name.endswith("__main__"):
                    importlib.import_module(module.name)
        importlib.import_module("bcrypt")  # pyca loads it for an encrypted OpenSSH key.
        cf.available()
        for spec in "software", "mau", sys.argv[1]:
            with cf.open(spec, allow_weak=True, call_timeout=60) as engine:
                engine.generate_key(cf.RSA(1024)).sign_many([b""] * 4)
        print(sys.version_info < (3, 13) or sys._is_gil_enabled())
    """
    monkeypatch.delenv("PYTHON_GIL", raising=False)  # It would force the answer.
    result = python(source, softhsm.spec)
    has_gil = not sysconfig.get_config_var("Py_GIL_DISABLED")
    assert (result.stdout, result.stderr) == (f"{has_gil}\n", "")
