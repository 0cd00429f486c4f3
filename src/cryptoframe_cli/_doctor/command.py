"""`doctor`: its flags and its report."""

import platform
from argparse import Namespace
from collections import Counter
from contextlib import closing
from dataclasses import asdict
from importlib.metadata import version

from cryptography.hazmat.backends.openssl import backend

from .. import _options
from .._options import Commands, command
from .._output import report, show
from .examination import Examination, Finding

_PACKAGES = ("cryptoframe", "cryptography", "python-pkcs11")


def add_commands(commands: Commands) -> None:
    doctor = command(commands, "doctor --label web", _doctor)
    doctor.add_argument("--label", help="also try the existing key with this label")
    doctor.add_argument("--id", type=_options.hexadecimal, metavar="HEX", help="or with this id")
    doctor.add_argument(
        "--scratch-keys",
        action="store_true",
        help="if the engine has no temporary keys, store keys to try, and remove them",
    )


def _doctor(options: Namespace) -> int:
    """Open an engine, try each mechanism, and say what to fix."""
    examination = Examination(options)
    findings: list[Finding] = []
    with closing(examination.run()) as run:  # so that an interrupt still removes a scratch key
        for finding in run:
            if not options.json:  # at once, since a token may take a minute over its keys
                show(str(finding))
                if finding.mend and finding.mend not in (each.mend for each in findings):
                    show(f"{'':12}{finding.mend}")
            findings.append(finding)
    counts = Counter(finding.status for finding in findings)
    result = {
        "healthy": not counts["failed"],
        "versions": _versions(),
        **asdict(examination.facts),
        "findings": list(map(asdict, findings)),
    }
    report(options, result, "", ", ".join(f"{n} {status}" for status, n in counts.items()))
    return 1 if counts["failed"] else 0


def _versions() -> dict[str, str]:
    return {
        **{name: version(name) for name in _PACKAGES},
        "openssl": backend.openssl_version_text(),
        "python": platform.python_version(),
        "platform": platform.platform(),
    }
