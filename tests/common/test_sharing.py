"""Threads that ask for the same thing at once share one call."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cryptoframe as cf
from cryptoframe._concurrency import SharedCalls
from support.tokens import wait_until


def outcome_of_a_waiter(first):
    """Ask for a name while `first` is running under it. The waiter's own function gives "own"."""
    shared, go_on = SharedCalls(), threading.Event()
    with ThreadPoolExecutor(2) as threads:
        threads.submit(shared.share, "name", lambda: go_on.wait(60) and first())
        wait_until(lambda: shared._calls)
        waiter = threads.submit(shared.share, "name", lambda: "own")
        wait_until(lambda: shared._calls["name"].waiters)
        assert shared.share("another name", lambda: "apart") == "apart"
        go_on.set()
    assert shared.share("name", lambda: "afresh") == "afresh"
    return waiter.result()


def raising(error):
    def function():
        raise error

    return function


def test_a_waiter_gets_the_running_calls_result():
    assert outcome_of_a_waiter(lambda: "shared") == "shared"


def test_a_waiter_gets_the_running_calls_error():
    with pytest.raises(cf.KeyNotFound, match="gone"):
        outcome_of_a_waiter(raising(cf.KeyNotFound("gone")))


def test_a_waiter_takes_over_from_an_interrupted_call():
    assert outcome_of_a_waiter(raising(KeyboardInterrupt())) == "own"
