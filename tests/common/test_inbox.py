"""A timed wait ends, even if its time runs out while the thread is not waiting."""

from concurrent.futures import ThreadPoolExecutor
from queue import Empty

import pytest

from cryptoframe_engines._common.inbox import Inbox
from support.programs import python


def test_items_come_out_in_order_and_once():
    inbox = Inbox()
    with ThreadPoolExecutor(1) as thread:
        received = thread.submit(lambda: [inbox.get() for _ in range(1000)])
        for number in range(1000):
            inbox.put(number)
    assert received.result() == list(range(1000))
    for timeout in (0, 0.001):
        with pytest.raises(Empty):
            inbox.get(timeout)


def with_a_slow_signal_handler(imports, wait):
    """Run a wait of 50 ms that a handler interrupts until after its end."""
    program = f"""
        import signal, time
        from cryptoframe_engines.{imports}

        signal.signal(signal.SIGALRM, lambda *_: time.sleep(0.1))
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        try:
            {wait}
        except Exception as error:
            print(type(error).__name__)
    """
    return python(program, timeout=60).stdout


def test_a_lone_call_is_not_left_waiting_for_others():
    imports = "_common.batching import _BatchQueue, _Call"
    call = "queue = _BatchQueue(1, 8, 0.05); queue.calls.put(_Call('kind', ['item'], list))"
    wait = f"{call}; print(queue._next_batch().count)"
    assert with_a_slow_signal_handler(imports, wait) == "1\n"


def test_the_wait_for_a_session_keeps_its_deadline():
    imports, wait = "pkcs11.sessions.pool import Pool", "Pool(lambda: None).take([], 0.05)"
    assert with_a_slow_signal_handler(imports, wait) == "NoneFree\n"
