import os

import pytest
from hypothesis import settings

import cryptoframe as cf
from cryptoframe_engines._common.softhsm import environment, throwaway_token
from support import conda
from support.card import build_reader, inserted_card
from support.programs import run
from support.tokens import RemoteToken, nss_database
from support.tpm import software_tpm, tpm_settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
# NSS derives its storage key anew for each use of a stored key, by default in 10,000 rounds.
os.environ["NSS_MAX_MP_PBE_ITERATION_COUNT"] = "10"


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run the load tests at their full size")
    parser.addoption("--all", action="store_true", help="add the tests that need conda-forge")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("conda")])
        items[:] = [item for item in items if not item.get_closest_marker("conda")]


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("--all"):
        terminalreporter.write_line(
            "Left out: the tests on Vault, post-quantum NSS and OpenSSL 4, which come from "
            "conda-forge. `scripts/test --all` adds them."
        )


@pytest.fixture
def scale(request):
    """Chooses between a load test's quick size and its full one."""
    return lambda quick, full: full if request.config.getoption("--soak") else quick


@pytest.fixture(autouse=True)
def nothing_configured(monkeypatch):
    """Whatever the developer has set up for real use stays out of the tests."""
    for name in ("CRYPTOFRAME_ENGINE", "CRYPTOFRAME_PIN", "CRYPTOFRAME_PASSWORD"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CRYPTOFRAME_CONFIG", os.devnull)


@pytest.fixture(autouse=True, scope="session")
def no_real_tpm(tmp_path_factory):
    """Anything that loads every installed module loads tpm2-pkcs11, which would look for a TPM."""
    folder = tmp_path_factory.mktemp("no-tpm")
    with environment(tpm_settings(f"device:{folder / 'missing'}", folder)):
        yield


@pytest.fixture
def softhsm(monkeypatch):
    """A new, empty token."""
    with throwaway_token("test") as token:
        monkeypatch.setenv("SOFTHSM2_CONF", token.environment["SOFTHSM2_CONF"])
        yield token


@pytest.fixture
def nss(tmp_path_factory):
    return nss_database(tmp_path_factory.mktemp("nss"))


@pytest.fixture(scope="session")
def current_nss_module(tmp_path_factory):
    return conda.load_nss(tmp_path_factory.mktemp("nss-libraries"))


@pytest.fixture
def current_nss(current_nss_module, tmp_path_factory, monkeypatch):
    """The spec of a new database on NSS 3.129. It needs the mark `conda`."""
    monkeypatch.setenv("LD_LIBRARY_PATH", str(current_nss_module.parent))  # for child processes
    return nss_database(tmp_path_factory.mktemp("nss"), module=current_nss_module)


@pytest.fixture(scope="session")
def openssl4():
    """Runs OpenSSL 4's command and returns its output. It needs the mark `conda`."""
    program = conda.prefix("openssl=4.0.1") / "bin" / "openssl"
    return lambda *arguments, **options: run(program, *arguments, text=False, **options).stdout


@pytest.fixture(scope="session")
def running_tpm():
    with software_tpm() as token:
        yield token


@pytest.fixture
def tpm(running_tpm, tmp_path_factory, monkeypatch):
    """A new, empty tpm2-pkcs11 token, with the same attributes as `softhsm`."""
    token = running_tpm.copied_to(tmp_path_factory.mktemp("tpm"))
    for name, value in token.environment.items():
        monkeypatch.setenv(name, value)
    return token


@pytest.fixture(scope="session")
def card_reader(tmp_path_factory):
    return build_reader(tmp_path_factory.mktemp("card-reader"))


@pytest.fixture
def card(card_reader, monkeypatch):
    """OpenSC's module on a new, empty, emulated card, with the same attributes as `softhsm`."""
    with inserted_card(card_reader) as token:
        for name, value in token.environment.items():
            monkeypatch.setenv(name, value)
        yield token


@pytest.fixture
def remote(monkeypatch):
    with throwaway_token("remote") as token:
        remote = RemoteToken(token)
        monkeypatch.setenv("P11_KIT_SERVER_ADDRESS", remote.environment["P11_KIT_SERVER_ADDRESS"])
        remote.start()
        yield remote
        remote.kill()


@pytest.fixture
def software():
    with cf.open("software", allow_weak=True) as engine:
        yield engine


@pytest.fixture
def token(softhsm):
    """An engine on a new, empty token."""
    with cf.open(softhsm.spec, allow_weak=True) as engine:
        yield engine


@pytest.fixture
def engines(software, token):
    with cf.open("mau:pace=false", allow_weak=True) as mau:
        yield {"software": software, "pkcs11": token, "mau": mau}


@pytest.fixture
def engine(request):
    """The engine, or the engine on the module, that the test is parametrised with."""
    spec = request.param
    if spec == "mau":
        spec = "mau:pace=false"
    elif spec != "software":
        module = request.getfixturevalue(spec)
        spec = getattr(module, "spec", module)
    with cf.open(spec, allow_weak=True) as engine:
        yield engine
