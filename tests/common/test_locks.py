import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import cryptoframe as cf
from cryptoframe._concurrency import ReadWriteLock
from cryptoframe_engines._common.file_lock import file_lock
from support.load import under_load
from support.programs import python


@pytest.mark.parametrize("serial", [False, True])
def test_a_writer_gets_past_busy_readers_and_is_alone(serial):
    lock, inside = ReadWriteLock(), []
    lock.serial = serial

    def read():
        with lock.shared():
            inside.append(None)
            threading.Event().wait(0.0005)
            inside.pop()

    with under_load(*[read] * 4):
        assert {lock.exclusive(lambda: len(inside)) for _ in range(50)} == {0}


def test_a_writer_gives_up_on_a_stuck_reader_and_lets_the_others_in():
    lock = ReadWriteLock()
    with lock.shared(), ThreadPoolExecutor(1) as elsewhere:
        with pytest.raises(cf.EngineUnavailable, match="has not returned"):
            elsewhere.submit(lock.exclusive, list, 0.01).result()
        assert elsewhere.submit(lambda: lock.shared().acquire(timeout=10)).result()


def test_interrupts_leave_no_lock_held_and_split_no_uninterrupted_work():
    source = """
        import random, signal
        from concurrent.futures import ThreadPoolExecutor
        from cryptoframe._concurrency import Lock, ReadWriteLock, uninterrupted
        lock, plain, steps, kept = ReadWriteLock(), Lock(), [], []
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(1)

        def work(round):
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-4))
            while True:
                with lock.shared(), plain:
                    lock.exclusive(list)
                if round % 4 == 0:
                    uninterrupted(lambda: [steps.append(step) for step in (1, -1)])

        for round in range(1000):
            try:
                work(round)
            except KeyboardInterrupt as interrupt:
                kept.append(interrupt)
            assert not plain.locked()
        print(ThreadPoolExecutor().submit(lock.exclusive, lambda: sum(steps), 5).result())
    """
    assert python(source).stdout == "0\n"


def test_a_file_lock_excludes_writers_only_and_may_be_optional(tmp_path):
    with file_lock(tmp_path, 0, shared=True), file_lock(tmp_path, 0, shared=True):
        with pytest.raises(cf.EngineUnavailable, match="locked for"), file_lock(tmp_path, 0.01):
            pass
        with file_lock(tmp_path, 0.01, required=False):
            pass
    with file_lock(tmp_path, 0), pytest.raises(FileNotFoundError), file_lock(tmp_path / "no", 0):
        pass


def test_a_file_lock_fails_clearly_without_posix(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    with pytest.raises(cf.Unsupported, match="POSIX"), file_lock(tmp_path, 0):
        pass
