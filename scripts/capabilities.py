"""Print docs/reference/capabilities.md, by asking each engine and real module what it supports.

python scripts/capabilities.py > docs/reference/capabilities.md
"""

import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from unittest import mock

import cryptoframe as cf
from cryptoframe.provider import Algorithm, algorithms
from cryptoframe_engines._common.softhsm import environment, throwaway_token
from cryptoframe_engines._common.tables import table

HEADING = """\
# What each engine can do

This table shows which keys and operations each engine supports. To ask your own engine, call
`supports()`:

```python
import cryptoframe as cf

with cf.open("software") as engine:
    assert engine.supports(cf.EC("P-256"), cf.ECDSA("sha256"))
```

"yes" covers every hash that fits the key. Where hashes are listed, only those work. Verifying,
encrypting, wrapping and encapsulating have no rows of their own. [`cuda`](../engines/cuda.md) has
its own page. An "encryptor" row is about encrypting as a stream. The `mau` column is its default
device, `t1`.

`python scripts/capabilities.py` writes this page by calling `supports()` with `allow_weak=True`,
and the contract suite checks those answers. `multibuffer` is asked on the tests' stand-in for
Intel's library, and `vault` on Vault 2.0.1. `awskms` has been checked on an emulator only.
The last six columns are the `pkcs11` engine on
[these tokens](../engines/tokens.md#tested-with-the-real-module). All but NSS 3.129 are the versions
in {system}.
"""
LEFT_OUT = {"verify", "encrypt", "wrap", "encapsulate"}

Question = tuple[cf.KeySpec | str, str, list[cf.Mechanism | None]]
"""A spec or a hash, an operation, and a mechanism with each of its hashes."""


def variants(algorithm: Algorithm, operation: str) -> dict[str, list[cf.Mechanism | None]]:
    """Group the mechanisms that fit the key's size by their name."""
    found: dict[str, list[cf.Mechanism | None]] = {}
    with cf.open("software", allow_weak=True) as software:
        for mechanism in algorithm.mechanisms(operation):
            if software.supports(algorithm.spec, mechanism, operation=operation):
                name = f": {type(mechanism).__name__}" if mechanism else ""
                found.setdefault(name, []).append(mechanism)
    return found


def questions() -> Iterator[tuple[str, str, str, Question]]:
    """Yield a family, a key type, a name for what is done with it, and the question."""
    for algorithm in algorithms():
        spec = algorithm.spec
        about = type(spec).__name__, algorithm.key_type
        for operation in ("generate", "import"):
            yield *about, operation, (spec, operation, [None])
        for operation in (each for each in algorithm.operations if each not in LEFT_OUT):
            for name, mechanisms in variants(algorithm, operation).items():
                yield *about, operation + name, (spec, operation, mechanisms)
                if algorithm.secret and operation == "decrypt":
                    yield *about, f"encryptor{name}", (spec, "encryptor", mechanisms)
    labelled = cf.OAEP("sha1", b"label")
    yield "RSA", "rsa2048", "decrypt: OAEP with a label", (cf.RSA(2048), "decrypt", [labelled])
    yield "AES", "aes256", "decrypt: Opaque", (cf.AES(256), "decrypt", [cf.Opaque()])
    yield "hash", "sha256", "digest", ("sha256", "digest", [None])


def answer(engine: cf.Engine, question: Question) -> str:
    spec, operation, mechanisms = question
    supported = [each for each in mechanisms if engine.supports(spec, each, operation=operation)]
    if len(supported) in (0, len(mechanisms)):
        return "yes" if supported else "no"
    return ", ".join(sorted(getattr(each, "hash", "") for each in supported))


def engine_specs(resources: ExitStack) -> Iterator[tuple[str, str, dict[str, str]]]:
    """Start each module with the tests' helpers. Yield a heading, a spec and its environment."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    helpers = "card", "conda", "crypto_mb", "tokens", "tpm", "vault"
    card, conda, crypto_mb, tokens, tpm, vault = (
        import_module(f"support.{name}") for name in helpers
    )

    def folder() -> Path:
        return Path(resources.enter_context(tempfile.TemporaryDirectory()))

    yield "software", "software", {}
    yield "mau", "mau", {}
    with mock.patch("cryptoframe_engines.multibuffer._library.load", crypto_mb.stand_in):
        yield "multibuffer", "multibuffer", {}
    server = resources.enter_context(vault.running_vault(folder()))
    access = {
        "ADDR": server.address,
        "TOKEN": server.token,
        "CACERT": server.ca_cert,
        "NAMESPACE": "",
    }
    variables = {f"VAULT_{name}": value for name, value in access.items()}
    yield "vault", f"vault:mount={server.mount()}", variables | {"no_proxy": "127.0.0.1"}
    yield "awskms", "awskms", {}  # it answers without a request or a credential
    token = resources.enter_context(throwaway_token())
    yield "SoftHSM", token.spec, token.environment
    yield "NSS", tokens.nss_database(folder()), {}
    remote = tokens.RemoteToken(resources.enter_context(throwaway_token()))
    resources.callback(remote.kill)
    remote.start()
    yield "p11-kit", remote.spec, remote.environment
    token = resources.enter_context(tpm.software_tpm())
    yield "TPM", token.spec, token.environment
    token = resources.enter_context(card.inserted_card(card.build_reader(folder())))
    yield "OpenSC", token.spec, token.environment
    yield "NSS 3.129", tokens.nss_database(folder(), module=conda.load_nss(folder())), {}


def main() -> None:
    asked = {(family, name, key_type): question for family, key_type, name, question in questions()}
    columns = {}
    with ExitStack() as resources:
        for heading, spec, variables in engine_specs(resources):
            with environment(variables), cf.open(spec, allow_weak=True) as engine:
                columns[heading] = [answer(engine, question) for question in asked.values()]
    rows: dict[tuple[str, ...], list[str]] = {}  # key types with the same answers share a row
    for (family, name, key_type), *answers in zip(asked, *columns.values(), strict=True):
        rows.setdefault((family, name, *answers), []).append(key_type)
    cells = [[", ".join(rows[row]), *row[1:]] for row in sorted(rows, key=lambda row: row[:2])]
    print(HEADING.format(system=platform.freedesktop_os_release()["PRETTY_NAME"]))
    print(*table(["Keys", "Operation", *columns], cells, markdown=True), sep="\n")


if __name__ == "__main__":
    main()
