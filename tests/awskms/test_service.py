"""What the real service does and the emulator does not, which a proxy produces instead."""

import asyncio
import logging
import os
import socket
import threading
import traceback
from base64 import b64decode

import pytest

import cryptoframe as cf
from cryptoframe_engines.awskms import _client
from support.kms import REGION, SECRETS, Proxy, error
from support.programs import python

P256 = cf.EC("P-256")


def make(engine, spec=P256, label="k"):
    return engine.generate_key(spec, label=label, persistent=True)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(_client, "_POLL_SECONDS", 0.001)


@pytest.mark.parametrize(
    ("code", "status"),
    [("ThrottlingException", 400), ("KMSInternalException", 500), ("", 503)],
)
def test_throttling_and_outages_are_retried_and_never_blamed_on_the_data(kms, proxy, code, status):
    key = make(kms, cf.AES(256))
    ciphertext = key.encrypt(b"m")
    proxy.fail("Decrypt", code, status=status, times=2)
    assert key.decrypt(ciphertext) == b"m"
    for action, call in (
        ("Decrypt", lambda: key.decrypt(ciphertext)),
        ("DescribeKey", lambda: kms.find_key(label="k")),
        ("DescribeKey", kms.ping),
    ):
        proxy.actions(), proxy.fail(action, code, status=status)
        with pytest.raises(cf.EngineUnavailable, match=code or "503"):
            call()
        assert proxy.actions() == [action] * 3
    with pytest.raises(cf.EngineUnavailable):
        kms.keys()


def test_a_server_that_refuses_connections_is_unavailable(monkeypatch):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OWN_PORTS", port := str(bound.getsockname()[1]))
        with pytest.raises(cf.EngineUnavailable, match="cannot be reached"):
            cf.open("awskms", endpoint=f"http://127.0.0.1:{port}").ping()


def test_a_denial_names_the_action(kms, proxy):
    key = make(kms)
    proxy.fail("Sign", "AccessDeniedException")
    with pytest.raises(cf.PermissionDenied, match="kms:Sign"):
        key.sign(b"m")
    proxy.fail("ListAliases", "AccessDeniedException")
    assert kms.find_key(id=key.id).label is None
    proxy.fail("DescribeKey", "AccessDeniedException")
    assert kms.ping() is None


@pytest.mark.parametrize("action", ["GetPublicKey", "CreateAlias"])
def test_a_key_that_cannot_be_finished_is_not_left_alive(kms, proxy, account, action):
    proxy.fail(action, "AccessDeniedException")
    with pytest.raises(cf.PermissionDenied, match=f"kms:{action}"):
        make(kms)
    [key] = account.list_keys()["Keys"]
    assert account.describe_key(KeyId=key["KeyId"])["KeyMetadata"]["KeyState"] == "PendingDeletion"


def test_a_key_that_cannot_be_removed_either_is_named_in_a_warning(kms, proxy, account, caplog):
    for action in ("CreateAlias", "ScheduleKeyDeletion"):
        proxy.fail(action, "AccessDeniedException")
    with pytest.raises(cf.PermissionDenied, match="kms:CreateAlias"):
        make(kms)
    assert account.list_keys()["Keys"][0]["KeyId"] in caplog.text


def test_listing_reads_every_page_and_leaves_out_what_may_not_be_described(kms, proxy, caplog):
    def in_pages(field):
        def rule(request, pass_on):
            items, start = pass_on()[1][field], int(request.get("Marker", 0))
            more = {"Truncated": True, "NextMarker": str(start + 2)} if items[start + 2 :] else {}
            return 200, {field: items[start : start + 2], **more}

        return rule

    hidden = [make(kms, label=label) for label in "abcde"][2].id.hex()[-12:]
    proxy.rules |= {"ListKeys": in_pages("Keys"), "ListAliases": in_pages("Aliases")}
    proxy.rules["DescribeKey"] = lambda request, pass_on: (
        error("AccessDeniedException") if request["KeyId"].endswith(hidden) else pass_on()
    )
    assert [key.label for key in kms.keys() + kms.keys()] == list("abde") * 2
    [warning] = caplog.messages
    assert "cannot list 1 of its keys" in warning
    assert f"{hidden}: the policies do not allow kms:DescribeKey" in warning


def test_a_new_key_is_waited_for_and_a_missing_one_is_not(kms, proxy):
    for action in ("GetPublicKey", "CreateAlias", "Sign"):
        proxy.fail(action, "NotFoundException", times=3)
    key = make(kms)
    key.public_key().verify(key.sign(b"m"), b"m")
    for names in ({"label": "k"}, {"id": key.id}):
        proxy.fail("DescribeKey", "NotFoundException", times=3)
        assert kms.find_key(**names) == key
    proxy.actions()
    with pytest.raises(cf.KeyNotFound):
        kms.find_key(label="missing")
    assert proxy.actions() == ["DescribeKey"]


def test_a_new_alias_is_waited_for_only_while_its_key_lives(kms, proxy):
    key, late = make(kms), iter(range(3, 0, -1))
    proxy.rules["DescribeKey"] = lambda request, pass_on: (
        error("NotFoundException") if request["KeyId"] == "alias/k" and next(late, 0) else pass_on()
    )
    assert kms.find_key(label="k") == key
    with cf.open(kms.name) as other:
        other.find_key(label="k").destroy()
    proxy.actions()
    with pytest.raises(cf.KeyNotFound):
        kms.find_key(label="k")
    assert proxy.actions() == ["DescribeKey"] * 2


def test_the_wait_for_a_new_key_ends(kms, proxy, monkeypatch):
    monkeypatch.setattr(_client, "_WAIT_SECONDS", 0.2)
    key = make(kms)
    proxy.fail("Sign", "NotFoundException")
    with pytest.raises(cf.KeyNotFound):
        key.sign(b"m")


def test_a_new_alias_is_freed_before_it_is_listed(kms, proxy, account):
    proxy.rules["ListAliases"] = lambda *_: (200, {"Aliases": []})
    make(kms).destroy()
    assert account.list_aliases()["Aliases"] == []


@pytest.mark.parametrize(
    ("spec", "method", "action", "field"),
    [
        (cf.Ed25519(), "sign", "Sign", "Message"),
        (cf.HMACKey(256), "sign", "GenerateMac", "Message"),
        (cf.AES(256), "encrypt", "Encrypt", "Plaintext"),
    ],
)
def test_a_message_has_1_to_4096_bytes(kms, proxy, spec, method, action, field):
    call = getattr(make(kms, spec), method)
    proxy.actions()
    for size in (0, 4097):
        with pytest.raises(cf.InvalidInput, match=f"1 to 4,096 bytes with this key, not {size:,}"):
            call(bytes(size))
    call(bytes(1)), call(bytes(4096))
    sent = [(name, len(b64decode(request[field]))) for name, request in proxy.requests]
    assert sent == [(action, 1), (action, 4096)]


def test_bulk_and_async_calls_keep_several_requests_in_flight(kms, proxy):
    async def together():
        return await asyncio.gather(*(key.sign_async(b"m") for _ in range(32)))

    def wait_for_company(_, pass_on):
        with changed:
            in_flight[0] += 1
            in_flight[1] = max(in_flight)
            changed.notify_all()
            changed.wait_for(lambda: in_flight[1] >= 4, timeout=0.5)
        answer = pass_on()
        with changed:
            in_flight[0] -= 1
        return answer

    key, changed = make(kms), threading.Condition()
    proxy.rules["Sign"] = wait_for_company
    for call in (lambda: key.sign_many([b"m"] * 32), lambda: asyncio.run(together())):
        in_flight = [0, 0]  # now, and at most
        assert len(call()) == 32
        assert in_flight[1] >= 4


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("InvalidSignatureException", cf.AuthenticationFailed),
        ("ExpiredTokenException", cf.AuthenticationFailed),
        ("AccessDeniedException", cf.PermissionDenied),
        ("ValidationException", cf.Error),
    ],
)
def test_no_credential_is_shown_even_if_aws_quotes_it(kms, proxy, caplog, code, kind):
    caplog.set_level(logging.DEBUG, "cryptoframe")
    key, private = make(kms), [*SECRETS.values(), REGION]
    proxy.fail("Sign", code, " ".join(private))
    with pytest.raises(kind) as failure:
        key.sign(b"m")
    assert failure.type is kind
    shown = "".join([*traceback.format_exception(failure.value), kms.name, repr(key), caplog.text])
    assert [each for each in private if each in shown] == []


@pytest.mark.parametrize(
    ("missing", "options", "kind", "advice"),
    [
        (SECRETS, {}, cf.AuthenticationFailed, "no usable credentials"),
        (["AWS_DEFAULT_REGION"], {}, cf.InvalidInput, "region=REGION"),
        ([], {"region": "not a region"}, cf.InvalidInput, "region=REGION"),
        ([], {"profile": "absent"}, cf.InvalidInput, "absent"),
    ],
)
def test_what_is_missing_is_named(monkeypatch, missing, options, kind, advice):
    for name in missing:
        monkeypatch.delenv(name)
    engine = cf.open("awskms", **options)
    with pytest.raises(kind, match=advice):
        engine.ping()


def test_an_endpoint_cannot_put_a_password_in_the_name(port):
    with pytest.raises(cf.InvalidInput, match="no user") as failure:
        cf.open("awskms", endpoint=f"http://me:hunter2@127.0.0.1:{port}")
    assert "hunter2" not in str(failure.value)


def test_a_plain_endpoint_is_never_reached_through_a_proxy(kms, port, monkeypatch):
    with Proxy(port) as snooper:
        monkeypatch.setenv("HTTP_PROXY", snooper.endpoint)
        assert kms.keys() == snooper.requests == []


def test_an_emulator_is_not_described_as_aws(kms):
    assert kms.device_info() == {"model": "a custom endpoint for KMS requests"}


def test_listing_engines_and_opening_one_look_nothing_up(proxy, tmp_path, monkeypatch):
    for name in SECRETS:
        monkeypatch.delenv(name)
    (config := tmp_path / "config").write_text(
        f"[default]\ncredential_process = touch {config}.run"
    )
    program = """
        import sys, cryptoframe as cf, cryptoframe_cli
        assert "awskms" in cf.available() and "boto3" not in sys.modules
        assert cf.open("awskms").supports(cf.EC("P-256"))
        cryptoframe_cli.main(["list", "engines"])
    """
    variables = {"AWS_CONFIG_FILE": str(config), "AWS_ENDPOINT_URL": proxy.endpoint}
    assert "awskms" in python(program, env=variables).stdout
    assert (proxy.requests, list(tmp_path.iterdir())) == ([], [config])


def test_the_guard_stops_any_other_connection_here_and_in_child_processes(port, strays):
    """Every test in this folder ends by checking that the guard's list is empty."""
    with Proxy(port) as unlisted:
        with pytest.raises(cf.EngineUnavailable):
            cf.open("awskms", endpoint=unlisted.endpoint).ping()
        assert str(unlisted.server_port) in strays.read_text()
        strays.write_text("")
        program = f"import socket; socket.socket().connect({unlisted.server_address})"
        assert "not one of the test's servers" in python(program, check=False).stderr
        assert str(unlisted.server_port) in strays.read_text()
        assert unlisted.requests == []
    strays.write_text("")
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
