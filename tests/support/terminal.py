"""Running the command at a terminal."""

import os
import pty
import sys
from pathlib import Path


def at_a_terminal(arguments, *answers, status=0):
    """What the installed command shows, when each question gets its answer."""
    program = Path(sys.executable).with_name("cryptoframe")
    source = (
        "import os, sys; _, tty, *a = sys.argv; os.login_tty(os.open(tty, 2)); os.execv(a[0], a)"
    )
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", source, os.ttyname(theirs), program, *arguments]
    process, shown = os.posix_spawn(sys.executable, command, os.environ), b""
    for question, answer in answers:
        while question not in shown:
            shown += os.read(ours, 1000)
        os.write(ours, answer + b"\n")
    assert os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]) == status, shown
    os.write(theirs, b"\0")
    while not shown.endswith(b"\0"):
        shown += os.read(ours, 1000)
    for end in (ours, theirs):
        os.close(end)
    return shown
