"""Keeping an engine busy from several threads."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def under_load(*tasks):
    """Repeat each task in a thread of its own until the block ends, then raise what they raised."""
    stop = threading.Event()

    def repeat(task):
        while not stop.is_set():
            task()

    with ThreadPoolExecutor(len(tasks)) as threads:
        running = [threads.submit(repeat, task) for task in tasks]
        try:
            yield
        finally:
            stop.set()
    for each in running:
        each.result()
