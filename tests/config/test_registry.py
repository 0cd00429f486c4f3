import pytest

import cryptoframe as cf
from cryptoframe._config import registry as _registry
from cryptoframe.provider import Provider
from support.programs import python


class Echo(Provider):
    def __init__(self, *, text="", other_text="", count=0, ratio=0.5, flag=False):
        self.name = repr((text, other_text, count, ratio, flag))

    def check(self, request):
        raise cf.Unsupported("it does nothing")


@pytest.fixture(autouse=True)
def echo(monkeypatch):
    monkeypatch.setattr(_registry, "_registered", {})
    cf.register("echo", Echo)


def test_importing_loads_no_engine_and_opening_loads_one():
    source = """
        import sys, cryptoframe
        watched = [f"cryptoframe_engines.{name}" for name in ("software", "pkcs11", "mau")]
        watched += ["pkcs11", "gmpy2", "rich"]
        print([name for name in ("engines", "pytest", *watched) if name in sys.modules])
        cryptoframe.open().generate_key(cryptoframe.RSA(2048))
        print([name for name in watched if name in sys.modules])
    """
    assert python(source).stdout.split("\n")[:2] == ["[]", "['cryptoframe_engines.software']"]


@pytest.mark.parametrize(
    "spec",
    [
        "echo:text=a%3Bb c;other-text=%C3%A9=&;count=3;ratio=2;flag=true",
        "echo:text=a%3bb%20c;other_text=é=&?count=3&ratio=2.0&flag=YES",
        "\ufeff echo:text=a%3Bb c; other-text=é=&;count=3;ratio=2;flag=1;\r\n",
    ],
)
def test_options_in_a_spec(spec):
    assert cf.open(spec).name == repr(("a;b c", "é=&", 3, 2.0, True))


def test_options_as_keywords_too():
    assert cf.open("echo:text=a", count=2).name == repr(("a", "", 2, 0.5, False))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("", "is written name"),
        ("text=hunter2", "is written name"),
        ("sofware", "no engine named sofware; there are .*echo, mau, .*, software"),
        ("echo:txet=hunter2", "no option txet; its options are text, other_text"),
        ("echo:text=a;hunter2", "option 2 of the spec is not key=value"),
        ("echo:text=hunter2;text=b", "gives text twice"),
        ("pkcs11:?pin-value=ab&hunter2=x", "an unknown option follows the PIN"),
        ("pkcs11:?pin-value=ab&hunter2=x&hunter2=y", "gives an option twice"),
        ("pkcs11:?module-name=softhsm2;pin-value=hunter2", "by & after it"),
        ("pkcs11:token=x&pin-value=hunter2?module-name=softhsm2", "option 1 of the spec"),
        ("echo:count=hunter2", "count must be a whole number"),
        ("echo:allow_weak=hunter2", "allow_weak must be true or false"),
    ],
)
def test_a_mistake_is_named_without_quoting_a_value(spec, message):
    with pytest.raises(cf.InvalidInput, match=message) as failure:
        cf.open(spec)
    assert "hunter2" not in str(failure.value)


def test_an_option_given_two_ways_is_refused():
    with pytest.raises(cf.InvalidInput, match="text is given both"):
        cf.open("echo:text=a", text="b")


def test_the_default_engine(monkeypatch):
    assert cf.open().name == "software"
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", "mau:allow-weak=true")
    assert cf.open().name == "mau"
    assert cf.open().supports(cf.RSA(1024))
    with pytest.raises(cf.InvalidInput, match="disagree about allow_weak"):
        cf.open(allow_weak=False)
    assert cf.open("software").name == "software"
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", " ")
    with pytest.raises(cf.InvalidInput, match="CRYPTOFRAME_ENGINE is set but empty"):
        cf.open()


def test_a_name_cannot_be_taken_over():
    cf.register("echo", Echo)
    for name in ("echo", "software"):
        with pytest.raises(cf.InvalidInput, match="already"):
            cf.register(name, lambda: Echo())


def test_available_says_why_not(tmp_path, monkeypatch):
    assert all(cf.available()[name] for name in ("software", "pkcs11", "mau", "echo"))
    (tmp_path / "broken-1.dist-info").mkdir()
    (tmp_path / "broken-1.dist-info/METADATA").write_text("Name: broken\nVersion: 1\n")
    (tmp_path / "broken-1.dist-info/entry_points.txt").write_text(
        "[cryptoframe.engines]\nbroken = no_such_package:Engine\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("CRYPTOFRAME_MODULE_PATH", str(tmp_path))
    found = cf.available()
    assert {name for name in found if not found[name]} - {"cuda", "multibuffer"} == {
        "broken",
        "pkcs11",
    }
    assert "no_such_package" in found["broken"].reason
    assert "install SoftHSM with" in found["pkcs11"].reason
    with pytest.raises(cf.EngineUnavailable, match="no_such_package"):
        cf.open("broken")


def test_a_providers_own_exceptions_become_the_librarys():
    class Faulty(Echo):
        def digest(self, data, hash):
            raise OSError("no route")

    cf.register("faulty", Faulty)
    engine = cf.open("faulty")
    with pytest.raises(cf.Error, match=r"cannot digest on .*OSError: no route"):
        engine.digest(b"", "sha256")
    assert [(row["count"], row["errors"]) for row in engine.stats()] == [(1, 1)]
