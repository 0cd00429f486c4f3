"""A restore that is killed at a random point is completed by the next run."""

import os
import random
import shutil
import signal
import warnings
from itertools import count
from pathlib import Path

import pytest

import cryptoframe_cli as cli
from cryptoframe_engines.pkcs11.cryptoki import Cryptoki
from support.backups import KEYS, contents

# What a kill leaves depends only on which of these calls came before it.
TOKEN_CHANGES = "create", "write", "destroy", "unwrap", "generate", "generate_pair", "copy"
STORE_CHANGES = "open", "link", "replace", "fsync", "unlink"


def calls_before_the_end(arguments, kind, fatal_call=None):
    """Run a command in a child process that is killed before one call, and count its calls."""
    reader, writer = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child:
        os.close(writer)
        with os.fdopen(reader, "rb") as calls:
            made = len(calls.read())
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status == (0 if fatal_call is None else -signal.SIGKILL)
        return made
    position = count()

    def counted(call):
        def kill_or_call(*arguments, **options):
            if next(position) == fatal_call:
                os.kill(os.getpid(), signal.SIGKILL)
            os.write(writer, b".")
            return call(*arguments, **options)

        return kill_or_call

    try:
        owner, names = (os, STORE_CHANGES) if kind == "store" else (Cryptoki, TOKEN_CHANGES)
        for name in names:
            if hasattr(owner, name):
                setattr(owner, name, counted(getattr(owner, name)))
        os._exit(cli.main(list(arguments)))
    finally:
        os._exit(1)


@pytest.mark.parametrize("kind", ["softhsm", "nss", "store"])
def test_the_next_run_completes_the_restore(cryptoframe, new_engine, request, scale, kind):
    source, target = new_engine("store", KEYS, "aes"), new_engine(kind, (), "aes")
    cryptoframe("backup", "--with", "recovery", "-o", "file", "--engine", source)
    folder = Path("engine-1")
    if kind == "softhsm":
        folder = request.getfixturevalue(kind).directory / "tokens"
    elif kind == "nss":
        folder = max(Path.cwd().parent.glob("nss*/key4.db"), key=os.path.getmtime).parent
    start = shutil.copytree(folder, "start")
    restore = "restore", "file", "--with", "recovery", "--engine", target
    calls = range(calls_before_the_end(restore, kind))
    for fatal_call in random.Random(1).sample(calls, min(scale(1, 50), len(calls))):
        shutil.rmtree(folder)
        shutil.copytree(start, folder)
        calls_before_the_end(restore, kind, fatal_call)
        cryptoframe(*restore)
        assert contents(target) == contents(source), f"killed before call {fatal_call}"
