"""The configuration file."""

import itertools
import textwrap

import pytest

import cryptoframe as cf

# As users have it on disk: it must open in every release.
FORMAT_1 = """\
format = 1
default = "laptop"

[engines]
card = "mau:pace=false"

[engines.laptop]
spec = "software"
dir = "keys"

[engines.hsm]
spec = "pkcs11:token=test"
module-name = "softhsm2"
pin-source = "pin.txt"
max_sessions = 4
deny-mechanisms = ["PKCS1v15"]

[metaslots.offload]
engines = ["card", "laptop"]
policy = "order"
fallback = true
"""


@pytest.fixture
def configure(tmp_path, monkeypatch):
    def configure(content):
        path = tmp_path / "config.toml"
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )
        monkeypatch.setenv("CRYPTOFRAME_CONFIG", str(path))

    return configure


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_names_the_default_and_paths_beside_the_file(configure, softhsm, tmp_path, encoding):
    configure(FORMAT_1.replace("\n", "\r\n").encode(encoding))
    (tmp_path / "pin.txt").write_text(softhsm.pin)
    with cf.open() as default, cf.open("hsm") as hsm, cf.open("offload") as offload:
        assert default.name == f"software:dir={tmp_path}/keys"
        assert (hsm.holds_keys, hsm.supports(cf.RSA(2048), cf.PKCS1v15())) == (True, False)
        assert offload.name == f"metaslot:mau,{default.name}"


def test_the_caller_and_the_environment_come_first(configure, monkeypatch, tmp_path):
    configure(FORMAT_1)
    assert cf.open("laptop", dir=tmp_path / "other").name.endswith("/other")
    assert not cf.open("offload").supports(cf.RSA(1024))
    assert cf.open("offload", allow_weak=True).explain(cf.RSA(1024)).engine == "mau"
    assert not cf.open("offload:deny-mechanisms=pss").supports(cf.RSA(2048), cf.PSS())
    monkeypatch.setenv("CRYPTOFRAME_ENGINE", "card")
    assert cf.open().name == "mau"


def test_where_it_is_looked_for(monkeypatch, tmp_path):
    (tmp_path / "cryptoframe").mkdir()
    (tmp_path / "cryptoframe/config.toml").write_text('default = "mau"')
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for named, message in (("", "set but empty"), (tmp_path / "missing", "cannot read")):
        monkeypatch.setenv("CRYPTOFRAME_CONFIG", str(named))
        with pytest.raises(cf.InvalidInput, match=message):
            cf.open()
        assert cf.open("software").name == "software"
    monkeypatch.delenv("CRYPTOFRAME_CONFIG")
    assert cf.open().name == "mau"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("format = 2", "format: this release reads format 1"),
        ("defualt = 'x'", "defualt: unknown key; did you mean default"),
        ("default = 'softwar'", "default: there is no engine named softwar; did you mean software"),
        ("[engines]\nx = 'mau'\ndefault = 'x'", "engines.default: default must come above"),
        ("[engines.x]\nspec = 'mau'\ndefault = 'x'", "engines.x: default must come above"),
        ("default = 1", "default: it must be text"),
        ("[engines.x]\ndir = 'd'", "engines.x: it needs a spec"),
        ("engines.x = 'nope'", "engines.x.spec: there is no engine named nope"),
        ("engines.x = 'software:dri=d'", "engines.x: software has no option dri"),
        ("engines.x = 'pkcs11:pin-value=s3cret;oops'", "engines.x.spec: pkcs11: option 2"),
        ("engines.x = {spec = 'pkcs11', pin = 1234}", "engines.x.pin: it must be text"),
        (
            "engines.x = {spec = 'pkcs11', timeout = 'soon'}",
            "engines.x: .*timeout must be a number",
        ),
        (
            "engines.x = {spec = 'software:dir=a', dir = 'b'}",
            "engines.x.dir: the spec gives it too",
        ),
        ("engines.x = {spec = 'mau', deny_mechanisms = ['des']}", "x.deny_mechanisms: .*'des'"),
        ("engines.x = {spec = 'mau', allow_weak = 'no'}", "x.allow_weak: it must be true or false"),
        ("engines.software = 'mau'", "engines.software: there is already an engine"),
        ("engines.'a b' = 'mau'", 'engines."a b": a name is'),
        ("metaslots.x.engines = []", "metaslots.x.engines: it must list"),
        ("metaslots.x.engines = ['hsm']", "metaslots.x.engines: there is no engine named hsm"),
        ("metaslots = {x.engines = ['y'], y.engines = ['x']}", "contains itself: x > y > x"),
        (
            "metaslots.x = {engines = ['mau'], policy = 'best'}",
            "metaslots.x.policy: it must be one",
        ),
        ("metaslots.x = {engines = ['mau'], polcy = 'order'}", "metaslots.x.polcy: unknown key"),
        ("[engines.x]\npin = s3cret", r"not valid TOML.*line 2"),
        ("# caf\xe9".encode("latin-1"), "not UTF-8"),
        pytest.param(b"#" * (2 << 20), "over the limit", id="huge"),
    ],
)
def test_a_mistake_names_the_key_at_fault(configure, content, message):
    configure(content)
    with pytest.raises(cf.InvalidInput, match=f"config.toml.*{message}") as failure:
        cf.open("x")
    assert "s3cret" not in str(failure.value)
    assert "1234" not in str(failure.value).partition("config.toml")[2]


@pytest.mark.parametrize(
    ("levels", "width", "message"), [(2000, 1, "more than 16 deep"), (15, 9, "1,024 engines")]
)
def test_metaslots_that_nest_or_multiply_past_the_limits(
    tmp_path, monkeypatch, levels, width, message
):
    names = [f"m{level}" for level in range(levels)] + ["software"]
    tables = (f"[metaslots.{a}]\nengines = {[b] * width}" for a, b in itertools.pairwise(names))
    (file := tmp_path / "config.toml").write_text("\n".join(tables))
    monkeypatch.setenv("CRYPTOFRAME_CONFIG", str(file))
    with pytest.raises(cf.InvalidInput, match=message):
        cf.open("m0")
    with pytest.raises(cf.InvalidInput, match="more than 16 deep"):
        cf.open("metaslot:engines=" * 3000 + "software")
