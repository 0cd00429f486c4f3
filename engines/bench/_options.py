"""The command line."""

import argparse
import difflib
import math
import textwrap
from collections.abc import Callable, Sequence

from .._common.terminal import Parser
from ._catalogue import NAMES
from ._reporting import add_output_options, check_output_options

_MOST_THREADS = 1024
_MOST_PROCESSES = 256
_MOST_BYTES = 1 << 26


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = Parser(
        prog="python -m engines.bench",
        description="Time cryptoframe's engines, over elapsed time, and check what they compute.",
        epilog=textwrap.fill(f"algorithms: {' '.join(NAMES)}", break_on_hyphens=False),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "algorithms",
        nargs="*",
        type=_algorithm,
        metavar="ALGORITHM",
        help="as openssl speed spells it; with none, a selection that takes about 30 s",
    )
    add(
        "--engine",
        "-engine",
        action="append",
        metavar="SPEC",
        help="repeat to compare engines; plain pkcs11 is a throwaway SoftHSM token",
    )
    add(
        "--threads",
        type=_list_of(_count(_MOST_THREADS)),
        default=[1],
        metavar="N,...",
        help="callers in each process, a row for each number (default 1)",
    )
    add(
        "--multi",
        "-multi",
        type=_count(_MOST_PROCESSES),
        default=1,
        metavar="N",
        help="processes (default 1)",
    )
    add("--seconds", "-seconds", type=_seconds, metavar="S", help="timed for each row (default 1)")
    add(
        "--bytes",
        "-bytes",
        type=_list_of(_count(_MOST_BYTES)),
        default=[8192],
        metavar="N,...",
        help="of one AES, HMAC or digest operation (default 8192)",
    )
    add_output_options(parser)
    add("-evp", action="append", type=_algorithm, metavar="ALGORITHM", help="names an algorithm")
    add("-elapsed", action="store_true", help="has no effect: time is always elapsed time")
    options = parser.parse_intermixed_args(arguments)
    check_output_options(parser, options)
    options.algorithms += options.evp or []
    return options


def _algorithm(text: str) -> str:
    if text.lower() in NAMES:
        return text.lower()
    close = difflib.get_close_matches(text.lower(), NAMES)
    advice = f"did you mean {' or '.join(close)}?" if close else "--help lists them"
    raise argparse.ArgumentTypeError(f"there is no algorithm {text!r}; {advice}")


def _count(most: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if text.strip().isdecimal() and 1 <= int(text) <= most:
            return int(text)
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {most}")

    return count


def _list_of(item: Callable[[str], int]) -> Callable[[str], list[int]]:
    return lambda text: list(dict.fromkeys(map(item, text.strip().rstrip(",").split(","))))


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number, such as 0.5")
    return seconds
