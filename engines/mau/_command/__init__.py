"""`python -m engines.mau`: check the built-in profiles, show one, or fit a new one."""

import argparse
import os
import sys
from pathlib import Path

import cryptoframe as cf
from cryptoframe.provider import atomic_write

from ..._common.terminal import Parser, list_of, whole_number
from .._model.profile_file import BUILT_IN, as_name, as_toml, built_in_file
from .._model.work import Work
from . import published
from .fit import caveats, fit_profile, predictions
from .measurements import MAX_CALLERS, Measurements, Rate, from_benchmark

_INTERRUPTED = 130
_STANDARD_OUTPUT = "-"
_THREADS = "1,2,4,8,16,32,64"
_DEFAULT_BYTES = 8192


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options))
    except cf.Error as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return _INTERRUPTED


def _parser() -> Parser:
    parser = Parser(prog="python -m engines.mau", description="The simulated devices' profiles.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    compare = commands.add_parser("published", help="compare the model with published figures")
    compare.set_defaults(run=lambda options: 0 if published.report() else 1)

    show = commands.add_parser("show", help="print a built-in profile")
    show.add_argument("device", choices=BUILT_IN)
    show.set_defaults(run=_show)

    fit = commands.add_parser("fit", help="fit a profile to measurements, and predict from it")
    source = fit.add_mutually_exclusive_group(required=True)
    source.add_argument("file", nargs="?", type=Path, metavar="FILE", help="the benchmark's JSON")
    meaning = "operations a second at that many callers; repeat it"
    source.add_argument("--rate", action="append", type=_rate, metavar="CALLERS=RATE", help=meaning)
    fit.add_argument("--engine", metavar="NAME", help="as the file names it, if it has several")
    fit.add_argument("--algorithm", help="such as rsa2048; needed with --rate")
    fit.add_argument("--operation", help="default: sign, or the only one")
    fit.add_argument("--bytes", type=int, metavar="N", help="for AES (with --rate, default 8192)")
    fit.add_argument("--variant", choices=("init-per-op", "init-once"), help="for AES")
    fit.add_argument("--units", type=int, metavar="N", help="how many the device has, if known")
    fit.add_argument("--name", help="of the device")
    meaning = "the numbers of callers to predict for (default: %(default)s)"
    counts = list_of(whole_number(1, MAX_CALLERS))
    fit.add_argument("--threads", type=counts, default=_THREADS, metavar="N,...", help=meaning)
    fit.add_argument("--output", metavar="FILE", help="save the profile; - is standard output")
    fit.set_defaults(run=_fit)
    return parser


def _show(options: argparse.Namespace) -> int:
    print(built_in_file(options.device).read_text(encoding="utf-8"), end="")
    return 0


def _fit(options: argparse.Namespace) -> int:
    measured = _measurements(options)
    profile = fit_profile(measured, as_name(options.name or measured.engine), options.units)
    notes = list(caveats(profile, measured))
    report = "\n".join([*predictions(profile, measured, options.threads), "", *notes])
    text = "".join(f"# {note}\n" for note in notes) + as_toml(profile)
    if options.output == _STANDARD_OUTPUT:
        sys.stdout.write(text)
    elif options.output:
        path = Path(options.output)
        if options.file and os.path.realpath(path) == os.path.realpath(options.file):
            raise cf.InvalidInput(f"{path} holds the measurements; name another file for --output")
        with atomic_write(path, overwrite=True) as file:
            file.write(text.encode())
    print(report, file=sys.stderr if options.output == _STANDARD_OUTPUT else sys.stdout)
    return 0


def _measurements(options: argparse.Namespace) -> Measurements:
    if options.file:
        return from_benchmark(options.file, vars(options))
    if not options.algorithm:
        raise cf.InvalidInput("say what the rates are of, as in --algorithm rsa2048")
    size = _DEFAULT_BYTES if options.bytes is None else options.bytes
    work = Work.named(options.algorithm, options.operation, size, options.variant != "init-once")
    return Measurements(options.engine or "", work, options.rate)


def _rate(text: str) -> Rate:
    callers, _, rate = text.partition("=")
    try:
        return Rate(int(callers), float(rate))
    except cf.InvalidInput as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    except ValueError:
        problem = f"{text!r} is not CALLERS=RATE, such as 8=1033.2, with no commas"
        raise argparse.ArgumentTypeError(problem) from None
