"""Programs that gevent has patched. Each runs in a process of its own."""

import textwrap

import pytest

from support.programs import python

PATCH = "from gevent import monkey; monkey.patch_all()\n"
IMPORT = "import os, sys, time, gevent, cryptoframe as cf\n"
GIL_WARNING = "ignore:The global interpreter lock"  # gevent turns it on in free-threaded Python.


@pytest.fixture(params=[PATCH + IMPORT, IMPORT + PATCH], ids=["patched first", "imported first"])
def patched(request):
    def run(source, *arguments):
        program = request.param + textwrap.dedent(source)
        result = python(program, *arguments, timeout=60, env={"PYTHONWARNINGS": GIL_WARNING})
        assert not result.stderr
        return result.stdout.splitlines()

    return run


def test_a_native_call_times_out_while_other_greenlets_and_subprocesses_run(patched):
    source = """
        import ctypes, subprocess
        from cryptoframe._concurrency import fork, openssl_lock
        from cryptoframe.provider import Provider

        class Stuck(Provider):
            def check(self, request):
                pass

            def random(self, size):
                with openssl_lock.shared():
                    ctypes.CDLL(None).sleep(3600)

        cf.register("stuck", Stuck)
        engine = cf.open("stuck", call_timeout=1)
        gevent.spawn_later(0.01, print, "another greenlet")
        try:
            engine.random(1)
        except cf.Timeout:
            print("Timeout")
        fork.FORK_TIMEOUT_SECONDS = 3600
        print(subprocess.run(["true"]).returncode, flush=True)
        os._exit(0)
    """
    assert patched(source) == ["another greenlet", "Timeout", "0"]


def test_greenlets_share_each_kind_of_engine(patched, softhsm):
    source = """
        def use(key, message):
            signatures = [key.sign(message), *key.sign_many([message] * 5)]
            key.public_key().verify_many((each, message) for each in signatures)
            return len(signatures)

        specs = ["software", "mau:device=t2", sys.argv[1]]
        for spec in specs + ["multibuffer"] * bool(cf.available()["multibuffer"]):
            for call_timeout in None, 30:
                with cf.open(spec, call_timeout=call_timeout) as engine:
                    key = engine.generate_key(cf.EC("P-256"))
                    greenlets = [gevent.spawn(use, key, b"%d" % number) for number in range(10)]
                    print(sum(each.get() for each in greenlets))
    """
    assert patched(source, softhsm.spec) in (["60"] * 6, ["60"] * 8)


def test_searches_leave_no_thread_records_or_descriptors_behind(patched, softhsm):
    source = """
        from cryptoframe._concurrency import fork

        key = cf.open(sys.argv[1]).generate_key(cf.EC("P-256"), persistent=True)
        descriptors = len(os.listdir("/proc/self/fd"))
        for _ in range(100):
            key.certificates()
        print(len(fork._ending_threads) < 20, len(os.listdir("/proc/self/fd")) < descriptors + 20)
    """
    assert patched(source, softhsm.spec) == ["True True"]


def test_call_timeout_is_refused_if_another_library_has_replaced_threads():
    source = """
        import _thread
        _thread.start_new_thread = lambda function, arguments: function(*arguments)
        import cryptoframe as cf
        try:
            cf.open("software", call_timeout=1)
        except cf.Unsupported as error:
            print(error)
    """
    assert "needs real threads" in python(source).stdout
