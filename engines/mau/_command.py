"""`python -m engines.mau`: check the built-in profiles, show one, or fit a new one."""

import argparse
import sys
from pathlib import Path

import cryptoframe as cf

from .._common.terminal import Parser
from . import _published, _tables
from ._fit import caveats, fit_profile
from ._measurements import CHOICES, MOST_CALLERS, Measurements, Rate, from_benchmark
from ._profile_file import BUILT_IN, as_name, as_toml, built_in_file
from ._work import Work

_INTERRUPTED = 130
_STANDARD_OUTPUT = "-"
_USUAL_THREADS = 1, 2, 4, 8, 16, 32, 64
_USUAL_BYTES = 8192


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        status: int = options.run(options)
    except cf.Error as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status


def _parser() -> Parser:
    parser = Parser(prog="python -m engines.mau", description="The simulated devices' profiles.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    published = commands.add_parser("published", help="compare the model with published figures")
    published.set_defaults(run=_compare)

    show = commands.add_parser("show", help="print a built-in profile")
    show.add_argument("device", choices=BUILT_IN)
    show.set_defaults(run=_show)

    fit = commands.add_parser("fit", help="fit a profile to measurements, and predict from it")
    source = fit.add_mutually_exclusive_group(required=True)
    source.add_argument("file", nargs="?", type=Path, metavar="FILE", help="the benchmark's JSON")
    source.add_argument(
        "--rate",
        action="append",
        type=_rate,
        metavar="CALLERS=RATE",
        help="operations a second at that many callers; repeat it",
    )
    fit.add_argument("--engine", metavar="NAME", help="as the file names it, if it has several")
    fit.add_argument("--algorithm", help="such as rsa2048; needed with --rate")
    fit.add_argument("--operation", help="default: sign, or the only one")
    fit.add_argument("--bytes", type=int, metavar="N", help="for AES (with --rate, default 8192)")
    fit.add_argument("--variant", choices=("init-per-op", "init-once"), help="for AES")
    fit.add_argument("--units", type=int, metavar="N", help="how many the device has, if known")
    fit.add_argument("--name", help="of the device")
    fit.add_argument(
        "--threads",
        type=_counts,
        default=_USUAL_THREADS,
        metavar="N,...",
        help="the numbers of callers to predict for (default: 1,2,4 ... 64)",
    )
    fit.add_argument("--output", metavar="FILE", help="save the profile; - is standard output")
    fit.set_defaults(run=_fit)
    return parser


def _compare(options: argparse.Namespace) -> int:
    comparisons, claims = list(_published.comparisons()), list(_published.claims())
    print(_tables.published(comparisons, claims))
    print("Rates are a second. Left out: the error when the fit was made without that figure.")
    held = [each.holds for each in comparisons] + [each.holds for each in claims]
    return 0 if all(held) else 1


def _show(options: argparse.Namespace) -> int:
    print(built_in_file(options.device).read_text(encoding="utf-8"), end="")
    return 0


def _fit(options: argparse.Namespace) -> int:
    seen = _measurements(options)
    profile = fit_profile(seen, as_name(options.name or seen.engine), options.units)
    notes = list(caveats(profile, seen))
    report = _tables.fitted(profile, seen, options.threads) + "\n" + "\n".join(notes)
    text = "".join(f"# {note}\n" for note in notes) + as_toml(profile)
    if options.output == _STANDARD_OUTPUT:
        sys.stdout.write(text)
    elif options.output:
        _save(Path(options.output), text, options.file)
    print(report, file=sys.stderr if options.output == _STANDARD_OUTPUT else sys.stdout)
    return 0


def _measurements(options: argparse.Namespace) -> Measurements:
    if options.file:
        return from_benchmark(options.file, {field: getattr(options, field) for field in CHOICES})
    if not options.algorithm:
        raise cf.InvalidInput("say what the rates are of, as in --algorithm rsa2048")
    size = _USUAL_BYTES if options.bytes is None else options.bytes
    work = Work.named(options.algorithm, options.operation, size, options.variant != "init-once")
    return Measurements(options.engine or "", options.algorithm, work, options.rate)


def _save(path: Path, text: str, source: Path | None) -> None:
    try:
        if source and path.exists() and path.samefile(source):
            raise cf.InvalidInput(f"{path} holds the measurements; name another file for --output")
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise cf.InvalidInput(f"cannot write {path}: {error.strerror}") from None


def _rate(text: str) -> Rate:
    callers, _, rate = text.partition("=")
    try:
        return Rate(int(callers), float(rate))
    except cf.InvalidInput as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not CALLERS=RATE, such as 8=1033.2, with no commas"
        ) from None


def _counts(text: str) -> list[int]:
    parts = text.replace(",", " ").split()
    if not parts or not all(each.isdecimal() and 1 <= int(each) <= MOST_CALLERS for each in parts):
        raise argparse.ArgumentTypeError(f"give numbers from 1 to {MOST_CALLERS}, such as 1,8,32")
    return list(map(int, parts))
