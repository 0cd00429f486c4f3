"""The command line."""

import argparse
import difflib
import math
import sys
import textwrap
from collections.abc import Sequence

from .._common.terminal import Parser
from ._arguments import count, list_of
from ._catalogue import DEFAULT, NAMES, cases, expand
from ._reporting import add_output_options, check_output_options
from ._results import MODEL, WALL

_MOST_THREADS = 1024
_MOST_PROCESSES = 256
_MOST_BYTES = 1 << 26
_MOST_IN_A_BATCH = 1 << 22
# Scripts may shorten these, so a later flag must not make `--b` or `--c` ambiguous.
_MAY_BE_SHORTENED = (
    *("--engine", "--threads", "--multi", "--seconds", "--bytes", "--json", "--csv", "--help"),
    *("-engine", "-multi", "-seconds", "-bytes", "-evp", "-elapsed"),
)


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
        help="a spec or a configured name; repeat to compare; plain pkcs11 is a throwaway token",
    )
    add(
        "--threads",
        type=list_of(count(_MOST_THREADS)),
        default=[1],
        metavar="N,...",
        help="callers in each process, a row for each number (default 1)",
    )
    add(
        "--multi",
        "-multi",
        type=count(_MOST_PROCESSES),
        default=1,
        metavar="N",
        help="processes (default 1)",
    )
    add("--seconds", "-seconds", type=_seconds, metavar="S", help="timed for each row (default 1)")
    add(
        "--bytes",
        "-bytes",
        type=list_of(count(_MOST_BYTES)),
        default=[8192],
        metavar="N,...",
        help="of one AES, HMAC or digest operation (default 8192)",
    )
    add(
        "--batch",
        type=list_of(count(_MOST_IN_A_BATCH)),
        default=[],
        metavar="N,...",
        help="also time sign_many, with a row for each size of batch",
    )
    add(
        "--clock",
        choices=(WALL, MODEL),
        help="only measure, or only ask simulated devices' models (default: both)",
    )
    add("--openssl", action="store_true", help="also run openssl speed -elapsed, as a baseline")
    add_output_options(parser)
    add("-evp", action="append", type=_algorithm, metavar="ALGORITHM", help="names an algorithm")
    add("-elapsed", action="store_true", help="has no effect: time is always elapsed time")
    given = sys.argv[1:] if arguments is None else arguments
    options = parser.parse_intermixed_args([_in_full(word) for word in given])
    options.algorithms += options.evp or []
    if options.clock == MODEL and (options.batch or options.openssl):
        parser.error("--batch and --openssl measure, which --clock model rules out")
    if options.batch and not any(
        case.batch
        for name in expand(options.algorithms or DEFAULT)
        for case in cases(name, [], [1])
    ):
        parser.error("--batch times signatures: name an algorithm that makes them, such as rsa2048")
    check_output_options(parser, options)
    return options


def _in_full(word: str) -> str:
    start, equals, value = word.partition("=")
    flags = [flag for flag in _MAY_BE_SHORTENED if flag.startswith(start)]
    return flags[0] + equals + value if len(flags) == 1 else word


def _algorithm(text: str) -> str:
    if text.lower() in NAMES:
        return text.lower()
    close = difflib.get_close_matches(text.lower(), NAMES)
    advice = f"did you mean {' or '.join(close)}?" if close else "--help lists them"
    raise argparse.ArgumentTypeError(f"there is no algorithm {text!r}; {advice}")


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number, such as 0.5")
    return seconds
