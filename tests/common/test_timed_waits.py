"""A timed wait ends, even if its time runs out while the thread is not waiting."""

from support.programs import python


def with_a_slow_signal_handler(imports, wait):
    """Run a wait of 50 ms that a handler interrupts until after its end."""
    program = f"""
        import signal, time
        from {imports}

        signal.signal(signal.SIGALRM, lambda *_: time.sleep(0.1))
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        try:
            {wait}
        except Exception as error:
            print(type(error).__name__)
    """
    return python(program, timeout=60).stdout


def test_a_wait_that_nobody_ends_times_out():
    imports = "cryptoframe._concurrency import Wakeup"
    assert with_a_slow_signal_handler(imports, "print(Wakeup().wait(0.05))") == "False\n"


def test_the_wait_for_a_session_keeps_its_deadline():
    imports, wait = (
        "cryptoframe_engines.pkcs11.sessions.pool import Pool",
        "Pool(lambda: None).lend(0.05, list)",
    )
    assert with_a_slow_signal_handler(imports, wait) == "EngineUnavailable\n"
