"""The command line."""

import argparse
import difflib
import textwrap
from collections.abc import Sequence
from functools import partial

from ..._common.results import MODEL, WALL
from ..._common.terminal import Parser, list_of, positive, whole_number
from .._cases import DEFAULT, NAMES, cases
from ..report import Goals
from .shared import add_output_options, read_sources

PROGRAM = "python -m engines.bench"


def parse(arguments: Sequence[str] | None, prog: str = PROGRAM) -> argparse.Namespace:
    parser = _parser(prog)
    options = parser.parse_intermixed_args(arguments)
    named = options.algorithms + options.evp
    options.algorithms = list(dict.fromkeys(each for name in named for each in NAMES[name]))
    options.padding = "pss" if options.padding == "pss" else None
    _check(parser, options)
    max_p99 = options.max_p99 and options.max_p99 / 1000
    options.goals = Goals(max_p99, bool(max_p99 and not options.rate), options.min_ratio)
    options.sources = read_sources(parser, options, options.algorithms)
    # Files to compare are enough, unless an option is about an engine. None is the default engine.
    needs_engine = options.rate or options.max_p99 or options.min_ratio or options.label
    default = [None] if needs_engine or not options.sources else []
    options.engine = list(dict.fromkeys(options.engine or default))
    # These options ask questions that the default run's summary has no room to answer.
    asked = options.rate or max_p99 or options.batch or options.compare or options.openssl
    chosen = named or options.label or options.bytes[1:] or options.clock == MODEL
    options.default_run = not (asked or chosen)
    return options


def _check(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    open_loop = options.rate or options.max_p99
    timed = [case for name in options.algorithms or DEFAULT for case in cases(name, [], [1], "pss")]
    if options.clock == MODEL and (options.batch or options.openssl or open_loop):
        parser.error("--batch, --openssl and open loops measure, which --clock model rules out")
    if options.batch and not any(case.batch for case in timed):
        parser.error("--batch times signatures: name an algorithm that makes them, such as rsa2048")
    if options.padding and not any(case.padding for case in timed):
        parser.error("--padding is for RSA: name an algorithm such as rsa2048")
    if open_loop and options.batch:
        parser.error("--rate and --max-p99 offer single calls, so leave out --batch")
    if options.min_ratio and (options.rate or not options.compare):
        parser.error("--min-ratio needs --compare, and a closed loop: leave out any --rate")
    if options.label == "":
        parser.error("--label is empty")


def _parser(prog: str) -> argparse.ArgumentParser:
    parser = Parser(
        prog=prog,
        description="Time cryptoframe's engines, over elapsed time, and check what they compute.",
        epilog=textwrap.fill(f"algorithms: {' '.join(NAMES)}", break_on_hyphens=False)
        + f"\n\nexample:\n  {prog} rsa2048 --engine software --engine pkcs11",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, count = parser.add_argument, partial(whole_number, 1)
    help = "as openssl speed spells it; with none, a verdict on today's algorithms in 30 s"
    add("algorithms", nargs="*", type=_algorithm, metavar="ALGORITHM", help=help)
    help = "a spec or a configured name; repeat to compare; plain pkcs11 is a throwaway token"
    add("--engine", "-engine", action="append", metavar="SPEC", help=help)
    help = "callers in each process, a row for each number (default 1, or a search)"
    add("--threads", type=list_of(count(1024)), metavar="N,...", help=help)
    add("--multi", "-multi", type=count(256), default=1, metavar="N", help="processes (default 1)")
    add("--seconds", "-seconds", type=positive, metavar="S", help="timed for each row (default 1)")
    help = "of one AES, MAC or digest operation (default 8192)"
    sizes = list_of(count(1 << 26))
    add("--bytes", "-bytes", type=sizes, default=[8192], metavar="N,...", help=help)
    help = "also time sign_many and verify_many, with a row for each size of batch"
    add("--batch", type=list_of(count(1 << 22)), default=[], metavar="N,...", help=help)
    help = "offer this many calls a second in all, in an open loop, with a row for each rate"
    add("--rate", type=list_of(positive), default=[], metavar="R,...", help=help)
    help = "a goal for latency; with no --rate, search for the highest rate that meets it"
    add("--max-p99", type=positive, metavar="MS", help=help)
    help = "a goal: at least this many times the rates in the files to compare, within the noise"
    add("--min-ratio", type=positive, metavar="X", help=help)
    add("--label", help="time the existing key with this label, in place of a new one")
    add("--padding", type=str.lower, choices=("pkcs1v15", "pss"), help="for RSA (default pkcs1v15)")
    help = "only measure, or only ask simulated devices' models (default: both)"
    add("--clock", choices=(WALL, MODEL), help=help)
    add("--openssl", action="store_true", help="also run openssl speed -elapsed, as a baseline")
    add_output_options(parser)
    help = "names an algorithm"
    add("-evp", action="append", type=_algorithm, default=[], metavar="ALGORITHM", help=help)
    add("-elapsed", action="store_true", help="has no effect: time is always elapsed time")
    return parser


def _algorithm(text: str) -> str:
    if text.lower() in NAMES:
        return text.lower()
    close = difflib.get_close_matches(text.lower(), NAMES)
    advice = f"did you mean {' or '.join(close)}?" if close else "--help lists them"
    raise argparse.ArgumentTypeError(f"there is no algorithm {text!r}; {advice}")
