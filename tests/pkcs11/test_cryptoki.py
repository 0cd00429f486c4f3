"""The binding's declarations, against the standard's header."""

import re
import runpy
from pathlib import Path

import pytest

import cryptoframe as cf
from cryptoframe_engines.pkcs11.cryptoki import CKR, CkMechanism, Cryptoki, CryptokiError
from cryptoframe_engines.pkcs11.cryptoki.declarations import ffi
from support import conda
from support.programs import ROOT, python, run
from support.tokens import module

SYSTEM_HEADER = Path("/usr/include/p11-kit-1/p11-kit/pkcs11.h")
NEWER_THAN_2_40 = {
    *("CK_INTERFACE", "CK_C_GetInterface", "CK_FUNCTION_LIST_3_2"),
    *("CK_EDDSA_PARAMS", "CK_SIGN_ADDITIONAL_CONTEXT"),
}


def claims(ffi, left_out=()):
    """Yield a C expression for each size, offset and prototype that `ffi` declares."""
    for name in ffi.list_types()[0]:
        if not name.startswith("CK_") or name in left_out:
            continue
        declared = ffi.typeof(name)
        if declared.kind != "struct":
            yield f"__builtin_types_compatible_p({name}, {declared.cname})"
            continue
        if name != "CK_FUNCTION_LIST_3_2":  # only its beginning is declared
            yield f"sizeof({name}) == {ffi.sizeof(name)}"
        for field_name, field in declared.fields:
            if field_name.startswith("since_"):
                continue
            member = f"(({name} *)0)->{field_name}"
            yield f"__builtin_offsetof({name}, {field_name}) == {field.offset}"
            yield f"sizeof({member}) == {ffi.sizeof(field.type)}"
            if field.type.kind in ("function", "primitive"):
                yield f"__builtin_types_compatible_p(__typeof__({member}), {field.type.cname})"


def compile_against(header, expressions, folder):
    lines = [f'_Static_assert({each}, "{each}");' for each in expressions]
    assert len(lines) > 300
    (folder / "claims.c").write_text("\n".join([f'#include "{header}"', *lines]))
    result = run("cc", "-fsyntax-only", folder / "claims.c", check=False)
    assert result.returncode == 0, result.stderr


def test_the_declarations_are_those_of_the_systems_header(tmp_path):
    compile_against(SYSTEM_HEADER, claims(ffi, NEWER_THAN_2_40), tmp_path)


@pytest.mark.conda
def test_the_declarations_are_those_of_the_header_of_version_3_2(tmp_path):
    header = conda.prefix("p11-kit=0.26.5") / "include/p11-kit-1/p11-kit/pkcs11.h"
    # This header wrongly takes the length of C_DecapsulateKey's ciphertext by pointer.
    wrong = "__typeof__(((CK_FUNCTION_LIST_3_2 *)0)->C_DecapsulateKey)"
    compile_against(header, (each for each in claims(ffi) if wrong not in each), tmp_path)


def test_the_compiled_declarations_are_up_to_date():
    parsed = runpy.run_path(ROOT / "scripts/declarations.py")["parsed"]()
    assert list(claims(parsed)) == list(claims(ffi)), "run scripts/declarations.py"


def test_the_return_codes_are_those_of_the_systems_header():
    header = run("cc", "-E", "-dD", "-P", SYSTEM_HEADER).stdout
    defined = dict(re.findall(r"#define CKR_(\w+)\s+\((\w+?)UL\)", header))
    assert all(int(defined.get(code.name, hex(code)), 0) == code for code in CKR)
    assert len(defined.keys() & CKR.__members__.keys()) >= len(CKR) - 1


def test_a_token_that_overwrites_a_nonce_changes_only_a_copy():
    nonce = bytes(range(12))
    mechanism = CkMechanism.of(0, "CK_GCM_PARAMS", pIv=nonce, ulIvLen=12, pAAD=b"")
    parameters = ffi.from_buffer("CK_GCM_PARAMS *", mechanism.parameters)
    ffi.memmove(parameters.pIv, b"its own nonce", parameters.ulIvLen)
    assert (nonce, mechanism.pointee("pIv")) == (bytes(range(12)), b"its own nonc")
    assert parameters.pAAD == ffi.NULL


def test_the_engine_loads_neither_python_pkcs11s_extension_nor_a_c_parser(softhsm):
    """The extension would turn the GIL on in free-threaded Python, and the parser is slow."""
    source = """
        import sys, cryptoframe as cf
        cf.open(sys.argv[1]).generate_key(cf.EC("P-256")).sign(b"")
        print(*sys.modules)
    """
    loaded = python(source, softhsm.spec).stdout.split()
    assert {"pkcs11", "pkcs11._pkcs11", "pycparser"}.intersection(loaded) == {"pkcs11"}


def test_p11_kits_client_is_told_from_other_modules():
    paths = map(module, ("p11-kit-client", "p11-kit-proxy", "softhsm2"))
    assert [Cryptoki(path).library.is_remote for path in paths] == [True, False, False]


def test_a_code_has_one_meaning_whatever_the_call():
    rejected = CryptokiError("C_Decrypt", 0x200).translated(cf.DecryptionFailed)
    assert isinstance(rejected, cf.PermissionDenied)
    assert "C_Decrypt returned CKR_FUNCTION_REJECTED" in str(rejected)
    assert str(CryptokiError("C_Sign", 0x80000001).translated()) == "C_Sign returned 0x80000001"
