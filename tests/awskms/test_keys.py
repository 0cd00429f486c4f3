"""Names, usage, states and symmetric keys, against what boto3 itself sees."""

import hashlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.serialization import load_der_public_key

import cryptoframe as cf
from support.kms import error

P256, RSA, AES = cf.EC("P-256"), cf.RSA(2048), cf.AES(256)


def make(engine, spec=P256, label="k", **options):
    return engine.generate_key(spec, label=label, persistent=True, **options)


def described(account, name="alias/k"):
    return account.describe_key(KeyId=name)["KeyMetadata"]


def states(account):
    return sorted(described(account, k["KeyId"])["KeyState"] for k in account.list_keys()["Keys"])


def test_a_key_is_found_by_every_name_that_aws_shows(kms, account):
    key, metadata = make(kms), described(account)
    [alias] = account.list_aliases()["Aliases"]
    assert key.id.hex() == metadata["KeyId"].replace("-", "")
    fixed = metadata["KeyId"], metadata["Arn"], f" {metadata['Arn']}\r\n", alias["AliasArn"]
    found = [kms.find_key(label=name) for name in ("k", "alias/k", *fixed)]
    found += [kms.find_key(id=id) for id in (key.id, *(name.encode() for name in fixed))]
    assert {(each.label, each.id) for each in found} == {("k", key.id)}
    assert all(each == key for each in found)
    with pytest.raises(cf.KeyNotFound):
        kms.find_key(label="k", id=bytes(16))
    with pytest.raises(cf.InvalidInput, match="ARN"):
        make(kms, label=metadata["Arn"])


def test_a_multi_region_key_is_found_by_its_id(kms, account):
    key_id = account.create_key(MultiRegion=True)["KeyMetadata"]["KeyId"]
    key = kms.find_key(label=key_id)
    assert (key.label, f"mrk-{key.id.hex()}") == (None, key_id)
    assert kms.find_key(id=key.id) == key


def test_an_alias_cannot_stand_in_for_another_keys_id(kms, account):
    key, key_id = make(kms), described(account)["KeyId"]
    make(kms, label=key_id)
    assert kms.find_key(label=key_id) == key


@pytest.mark.parametrize(
    ("label", "alias"),
    [
        ("team/web_1-a", "alias/team/web_1-a"),
        ("a.b", "alias/cf-label-612e62"),
        ("aws/s3", "alias/cf-label-6177732f7333"),
        ("é" * 60, "alias/cf-label-" + "c3a9" * 60),
    ],
    ids=range(4),
)
def test_a_label_is_an_alias(kms, account, label, alias):
    key = make(kms, label=label)
    assert [each["AliasName"] for each in account.list_aliases()["Aliases"]] == [alias]
    assert [each.label for each in kms.keys()] == [label]
    assert kms.find_key(label=label) == key


def test_a_key_stays_itself_when_its_alias_moves(kms, account):
    key, other = make(kms), make(kms, label="other")
    account.update_alias(AliasName="alias/k", TargetKeyId=described(account, "alias/other")["Arn"])
    key.public_key().verify(key.sign(b"m"), b"m")
    key.destroy()
    assert kms.find_key(label="k") == other
    assert sorted(each.label for each in kms.keys()) == ["k", "other"]


def test_of_two_callers_that_race_for_a_label_one_leaves_no_live_key(kms, proxy, account):
    both = threading.Barrier(2)
    proxy.rules["CreateKey"] = lambda _, pass_on: (both.wait(30), pass_on())[1]
    with ThreadPoolExecutor(2) as threads:
        calls = [threads.submit(make, kms) for _ in range(2)]
    loser, winner = sorted(calls, key=lambda call: call.exception() is None)
    assert isinstance(loser.exception(), cf.KeyExists)
    assert kms.keys() == [winner.result()]
    assert states(account) == ["Enabled", "PendingDeletion"]


def test_an_alias_whose_answer_was_lost_is_still_ours(kms, proxy, account):
    def lose_the_answer(_, pass_on):
        pass_on()
        del proxy.rules["CreateAlias"]
        return error("KMSInternalException", status=500)

    proxy.rules["CreateAlias"] = lose_the_answer
    assert make(kms) == kms.find_key(label="k")
    assert states(account) == ["Enabled"]


def test_a_key_has_one_usage(kms, account):
    assert make(kms, RSA).usage == {"sign"}
    with pytest.raises(cf.PermissionDenied, match="usage"):
        kms.find_key(label="k").public_key().encrypt(b"m")
    assert make(kms, RSA, "d", usage={"decrypt"}).usage == {"decrypt"}
    assert described(account, "alias/d")["KeyUsage"] == "ENCRYPT_DECRYPT"


@pytest.mark.parametrize(
    ("spec", "options", "reason"),
    [
        (RSA, {"usage": {"sign", "decrypt"}}, "that sign do not decrypt"),
        (AES, {"usage": {"encrypt"}}, "policy"),
        (P256, {"usage": {"exchange"}}, "may not sign"),
        (P256, {"extractable": True}, "leaves"),
        (P256, {"wrappable": True}, "wrap"),
        (P256, {"id": b"\1"}, "id"),
        (cf.MLDSA(65), {}, "MLDSA"),
    ],
)
def test_what_kms_cannot_keep_is_refused_without_a_request(kms, proxy, spec, options, reason):
    with pytest.raises(cf.Unsupported, match=reason):
        make(kms, spec, **options)
    assert proxy.actions() == []


def test_destroying_waits_the_longest_time_and_frees_every_label(kms, account):
    key, arn = make(kms), described(account)["Arn"]
    account.create_alias(AliasName="alias/second", TargetKeyId=arn)
    held = kms.find_key(label="k")
    key.destroy()
    days = (described(account, arn)["DeletionDate"].timestamp() - time.time()) / 86400
    assert round(days) == 30
    assert account.list_aliases()["Aliases"] == kms.keys() == []
    for use in (lambda: held.sign(b"m"), lambda: kms.find_key(id=key.id)):
        with pytest.raises(cf.KeyNotFound, match="awaiting deletion"):
            use()
    assert make(kms) != key


def test_an_interrupted_destruction_is_finished_by_calling_it_again(kms, proxy, account):
    key = make(kms)
    proxy.fail("DeleteAlias", "AccessDeniedException", times=1)
    with pytest.raises(cf.PermissionDenied, match="kms:DeleteAlias"):
        key.destroy()
    key.destroy()
    assert account.list_aliases()["Aliases"] == []


@pytest.mark.parametrize(("action", "aliases_left"), [("ListAliases", 0), ("DeleteAlias", 1)])
def test_an_interrupted_destruction_leaves_the_label_free(
    kms, proxy, account, action, aliases_left
):
    key = make(kms)
    proxy.fail(action, "AccessDeniedException", times=1)
    with pytest.raises(cf.PermissionDenied, match=f"kms:{action}"):
        key.destroy()
    assert len(account.list_aliases()["Aliases"]) == aliases_left
    assert make(kms) == kms.find_key(label="k") != key
    assert states(account) == ["Enabled", "PendingDeletion"]


def test_another_programs_key_keeps_its_alias_while_it_awaits_deletion(kms, account):
    arn = account.create_key()["KeyMetadata"]["Arn"]
    account.create_alias(AliasName="alias/k", TargetKeyId=arn)
    account.schedule_key_deletion(KeyId=arn)
    with pytest.raises(cf.KeyExists, match="awaiting deletion"):
        make(kms)
    assert described(account)["Arn"] == arn


def test_a_disabled_key_says_so_and_hides_no_other_members_key(kms, account, software):
    key = make(kms)
    account.disable_key(KeyId=described(account)["Arn"])
    assert kms.keys() == []
    with pytest.raises(cf.PermissionDenied, match="disabled"):
        key.sign(b"m")
    with pytest.raises(cf.KeyNotFound, match="disabled"):
        kms.find_key(label="k")
    other = software.generate_key(P256, label="k")
    assert cf.Metaslot([kms, software]).find_key(label="k").id == other.id


def test_keys_for_key_agreement_and_those_of_aws_are_left_out(kms, proxy, account):
    make(kms)
    for changes in ({"KeyManager": "AWS"}, {"KeySpec": "SM2"}, {"KeyUsage": "KEY_AGREEMENT"}):
        answer = {"KeyMetadata": described(account) | {"CreationDate": 0} | changes}
        proxy.rules["DescribeKey"] = lambda *_, answer=answer: (200, answer)
        assert kms.keys() == []
    with pytest.raises(cf.Unsupported, match="KEY_AGREEMENT"):
        kms.find_key(label="k")


def test_public_key_operations_run_on_the_host_and_are_counted_there(kms, proxy, account):
    key = make(kms, RSA, usage={"decrypt"})
    signer = make(kms, label="signer")
    signature = signer.sign(b"m")
    proxy.actions()
    signer.public_key().verify(signature, b"m")
    ciphertext = key.public_key().encrypt(b"m")
    assert proxy.actions() == []
    assert key.decrypt(ciphertext) == b"m"
    expected = {"sign": kms.name, "decrypt": kms.name, "verify": "software", "encrypt": "software"}
    assert {row["operation"]: row["engine"] for row in kms.stats()} == expected
    assert {each: kms.explain(RSA, operation=each).engine for each in expected} == expected
    theirs = load_der_public_key(account.get_public_key(KeyId="alias/k")["PublicKey"])
    assert key.public_key().as_cryptography() == theirs


def test_a_metaslot_tells_the_same_truth(kms, software):
    make(kms), make(kms, AES, "aes")
    metaslot = cf.Metaslot([kms, software])
    key, aes = metaslot.find_key(label="k"), metaslot.find_key(label="aes")
    key.public_key().verify(key.sign(b"m"), b"m")
    assert aes.decrypt(aes.encrypt(b"m"), cf.Opaque()) == b"m"
    engines = {row["operation"]: row["engine"] for row in metaslot.stats()}
    assert (engines["sign"], engines["verify"], metaslot.billed) == (kms.name, "software", True)


def test_symmetric_ciphertexts_are_those_of_kms(kms, proxy, account):
    key = make(kms, AES)
    assert account.decrypt(CiphertextBlob=key.encrypt(b"m"))["Plaintext"] == b"m"
    assert key.decrypt(account.encrypt(KeyId="alias/k", Plaintext=b"m")["CiphertextBlob"]) == b"m"
    blob = key.encrypt(b"m", cf.Opaque(aad=b"patient 7"))
    context = {"cryptoframe-aad-sha256": hashlib.sha256(b"patient 7").hexdigest()}
    assert proxy.requests[-1][1]["EncryptionContext"] == context
    assert account.decrypt(CiphertextBlob=blob, EncryptionContext=context)["Plaintext"] == b"m"
    # MiniStack does not notice another key's ciphertext. KMS does, if the request names the key.
    proxy.fail("Decrypt", "IncorrectKeyException")
    with pytest.raises(cf.DecryptionFailed):
        make(kms, AES, "other").decrypt(blob, cf.Opaque(aad=b"patient 7"))
    assert proxy.requests[-1][1]["KeyId"] == described(account, "alias/other")["Arn"]
    with pytest.raises(cf.Unsupported, match=r"use Opaque\(\)"):
        key.encrypt(b"m", cf.GCM())
    assert [kms.supports(AES, each) for each in (cf.Opaque(), cf.GCM())] == [True, False]
    assert kms.supports(AES, operation="encrypt")


def test_the_allow_and_deny_lists_know_opaque(account):
    with cf.open("awskms", allow_mechanisms="opaque") as engine:
        make(engine, AES).encrypt(b"m")
    with cf.open("awskms", deny_mechanisms="opaque decrypt") as engine:
        key = engine.find_key(label="k")
        with pytest.raises(cf.Unsupported, match="deny_mechanisms"):
            key.decrypt(key.encrypt(b"m"))


def test_the_requests_that_each_call_makes_are_those_in_the_manual(kms, proxy):
    def requests(call):
        proxy.actions()
        return call(), " ".join(proxy.actions())

    key, made = requests(lambda: make(kms))
    assert made == "DescribeKey CreateKey GetPublicKey CreateAlias"
    with cf.open(kms.name) as fresh:
        assert requests(lambda: fresh.find_key(label="k"))[1] == "DescribeKey GetPublicKey"
        assert requests(lambda: fresh.find_key(id=key.id))[1] == "DescribeKey ListAliases"
        assert requests(fresh.keys)[1] == "ListAliases ListKeys DescribeKey"
    assert requests(lambda: key.sign(bytes(100_000)))[1] == "Sign"
    assert requests(kms.ping)[1] == "DescribeKey"
    assert requests(lambda: kms.random(1025))[1] == "GenerateRandom GenerateRandom"
    assert requests(key.destroy)[1] == "ScheduleKeyDeletion DescribeKey DeleteAlias ListAliases"
