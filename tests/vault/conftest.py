import os
from pathlib import Path

import pytest

import cryptoframe as cf
from support.vault import running_vault


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--soak"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("raft")])
        items[:] = [item for item in items if not item.get_closest_marker("raft")]


@pytest.fixture(autouse=True)
def no_real_vault(monkeypatch, tmp_path):
    """Keep the developer's own server, token and proxy out of the tests."""
    for name in list(os.environ):
        if name.startswith(("VAULT_", "BAO_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME", f"{Path.home()}/.cache"))
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with running_vault(tmp_path_factory.mktemp("vault")) as server:
        yield server


@pytest.fixture
def variables(server, monkeypatch):
    monkeypatch.setenv("VAULT_ADDR", server.address)
    monkeypatch.setenv("VAULT_TOKEN", server.token)
    monkeypatch.setenv("VAULT_CACERT", server.ca_cert)


@pytest.fixture
def mount(server, variables):
    """A new, empty Transit mount, with Vault's variables set for it."""
    return server.mount()


@pytest.fixture(scope="session")
def shared_mount(server):
    return server.mount()


@pytest.fixture
def importing_mount(shared_mount, variables):
    """One mount for all tests that import, since Vault is slow to make a mount's wrapping key."""
    return shared_mount


@pytest.fixture
def vault(mount):
    with cf.open(f"vault:mount={mount}") as engine:
        yield engine


@pytest.fixture
def transit(server, mount):
    """Calls the mount directly, as an operator would."""
    return lambda method, path, **body: server.call(method, f"{mount}/{path}", **body).get("data")
