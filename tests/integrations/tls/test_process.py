"""What concerns the whole process: imports, threads, signals, fork and exit."""

import os
import ssl
import sysconfig
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest import mock

import pytest

import cryptoframe as cf
from support.programs import ROOT, python
from support.tls import handshake, new_context

PRELUDE = """
import os, signal, ssl, sys, threading, time
import cryptoframe as cf
from support.tls import *
engine = cf.open(sys.argv[1])
key = engine.generate_key(cf.EC("P-256"))
"""


def program(source, spec="software", env=None, **options):
    environment = {"PYTHONPATH": str(ROOT / "tests"), **(env or {})}
    result = python(PRELUDE + textwrap.dedent(source), spec, env=environment, **options)
    assert result.stderr == ""
    return result.stdout


def test_nothing_is_loaded_until_it_is_asked_for():
    loaded = python("import cryptoframe, sys; print(*sys.modules)").stdout.split()
    assert "cryptoframe._integrations.tls" in loaded
    assert not {"ssl", "_ssl", "ctypes", "cffi"} & set(loaded)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("sys.implementation.name = 'pypy'", "needs CPython"),
        ("sys.modules['cffi'] = None", "cffi"),
        ("_ssl.OPENSSL_VERSION = 'LibreSSL 4.1.0'", "LibreSSL 4.1.0"),
        ("_ssl.OPENSSL_VERSION_INFO = (1, 1, 1, 23, 15)", "OpenSSL 3 or later"),
        ("_ssl.OPENSSL_VERSION_NUMBER += 16", "another OpenSSL"),
        ("import _cffi_backend; _ssl.__file__ = _cffi_backend.__file__", "hidden"),
        ("_ssl.PROTOCOL_TLS_CLIENT = _ssl.PROTOCOL_TLS_SERVER", "layout"),
    ],
)
def test_an_assumption_that_fails_is_unsupported_with_its_reason(change, reason):
    output = program(f"""
        import _ssl
        context, chain = new_context("server"), chain_of(key)
        {change}
        for attempt in 1, 2:
            try:
                cf.load_cert_chain(context, key, chain)
            except cf.Unsupported as error:
                print(error)
    """)
    assert [reason in line for line in output.splitlines()] == [True, True]


def test_the_provider_is_not_among_the_process_s_own():
    assert program("""
        import _ssl, ctypes
        handshake(new_context("client", key), new_context("server", key))
        available = ctypes.CDLL(_ssl.__file__).OSSL_PROVIDER_available
        print(available(None, b"default"), available(None, b"cryptoframe"))
    """).split() == ["1", "0"]


def test_errors_that_a_module_leaves_in_openssl_do_not_fail_the_handshake(software, ordinary):
    from cryptoframe._integrations.tls.openssl import ffi, lib

    key, sign = software.generate_key(cf.EC("P-256")), cf.PrivateKey.sign

    def leave_an_error(*arguments):
        lib.d2i_X509(ffi.NULL, ffi.new("const char **", junk := ffi.new("char[]", b"?")), len(junk))
        return sign(*arguments)

    with mock.patch.object(cf.PrivateKey, "sign", leave_an_error):
        handshake(ordinary("client"), new_context("server", key))


def test_an_exception_while_signing_reaches_the_caller_as_itself(software, ordinary):
    client, key = ordinary("client"), software.generate_key(cf.EC("P-256"))
    server, stop = new_context("server", key), SystemExit(3)

    def attempt():
        with suppress(ssl.SSLError):
            handshake(client, server)
        os.getpid()  # like a signal's, the exception comes with the next call

    failing = mock.patch.object(cf.PrivateKey, "sign", side_effect=stop)
    with failing, pytest.raises(SystemExit) as caught:
        attempt()
    assert caught.value is stop
    handshake(client, server)


def test_an_unexpected_exception_in_another_thread_is_logged(software, ordinary, caplog):
    server = new_context("server", software.generate_key(cf.EC("P-256")))
    failing = mock.patch.object(cf.PrivateKey, "sign", side_effect=MemoryError)
    with failing, ThreadPoolExecutor() as threads, pytest.raises(ssl.SSLError):
        threads.submit(handshake, ordinary("client"), server).result()
    assert caplog.records[0].exc_info[0] is MemoryError


def test_a_signal_at_any_moment_of_a_handshake_reaches_the_caller(scale):
    program(f"""
        import random
        from contextlib import suppress
        from cryptoframe._integrations.tls import provider

        client, server = new_context("client", key), new_context("server", key)
        started = time.perf_counter()
        handshake(client, server)
        seconds, delays = time.perf_counter() - started, random.Random(1)

        def interrupt(*_):
            raise expected

        signal.signal(signal.SIGALRM, interrupt)
        for _ in range({scale(300, 5000)}):
            connection, expected = Connection(client, server), KeyboardInterrupt()
            try:
                signal.setitimer(signal.ITIMER_REAL, delays.uniform(1e-6, seconds))
                with suppress(ssl.SSLError):
                    connection.handshake()
                for _ in range(30_000):
                    time.sleep(0.001)
            except KeyboardInterrupt as caught:
                assert caught is expected
            else:
                sys.exit("an interrupt was lost")
        assert not provider._operations
        handshake(client, server)
    """)


@pytest.mark.parametrize("name", ["software", "softhsm"])
def test_a_forked_child_uses_its_parent_s_contexts(request, name):
    spec = name if name == "software" else request.getfixturevalue(name).spec
    source = """
        key = engine.generate_key(cf.EC("P-256"), label="tls", persistent=engine.holds_keys)
        contexts = new_context("client", key), new_context("server", key)
        for _ in range(5):
            handshake(*contexts)
            if not (child := os.fork()):
                handshake(*contexts)
                handshake(new_context("client", key), contexts[1])
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
        handshake(*contexts)
    """
    program(source, spec)


def test_the_interpreter_exits_with_contexts_alive_and_a_signature_under_way():
    output = program("""
        import atexit, builtins
        contexts = builtins.contexts = new_context("client", key), new_context("server", key)
        atexit.register(lambda: print(handshake(*contexts).client.version()))
        waiting = Connection(*contexts)
        waiting.cycle = waiting

        sign, signing = cf.PrivateKey.sign, threading.Event()

        def sign_slowly(*arguments):
            while threading.current_thread().daemon:
                signing.set()
                time.sleep(0.001)
            return sign(*arguments)

        cf.PrivateKey.sign = sign_slowly
        threading.Thread(target=handshake, args=contexts, daemon=True).start()
        signing.wait()
    """)
    assert output == "TLSv1.3\n"


@pytest.mark.timeout(3000)
def test_threads_that_make_and_drop_contexts_leave_nothing_behind(softhsm, scale):
    each = scale(25, 12_500)
    source = f"""
        import gc
        from concurrent.futures import ThreadPoolExecutor
        from cryptoframe._integrations.tls import provider
        from support.memory import malloc_bytes_in_use

        software = cf.open("software")
        keys = [key, *map(software.generate_key, (cf.RSA(2048), cf.EC("P-256"), cf.Ed25519()))]
        shared = new_context("server", key, name="shared")

        def connect(count):
            for number in range(count // 5):
                key, version = keys[number % 4], (TLS_1_2, TLS_1_3, None)[number % 3]
                server = new_context("server", key) if version else shared
                client = new_context("client", key, version=version)
                client.set_ecdh_curve("prime256v1")  # a quick one, whatever the system prefers
                client.options |= ssl.OP_NO_TICKET
                server.num_tickets = 0
                for _ in range(5):
                    done = handshake(client, server)
                    assert peer_name(done.client) == ("leaf" if version else "shared")

        def load_and_measure(count):
            with ThreadPoolExecutor(8) as threads:
                list(threads.map(connect, [count] * 8))
            gc.collect()
            return malloc_bytes_in_use()

        warm = {each} // 5
        before, after = load_and_measure(warm), load_and_measure({each} - warm)
        assert signatures(engine) + signatures(software) == 2 * 8 * {each}
        assert (len(provider._keys), len(provider._operations)) == (1, 0)
        print(before, after)
    """
    # Free-threaded Python has only its own allocator, so there just OpenSSL's memory is counted.
    variables = {} if sysconfig.get_config_var("Py_GIL_DISABLED") else {"PYTHONMALLOC": "malloc"}
    output = program(source, softhsm.spec, env=variables, timeout=3000)
    before, after = map(int, output.split())
    print(f"memory in use: {before / 1e6:.2f} MB, then {after / 1e6:.2f} MB")
    assert after - before < 500_000
