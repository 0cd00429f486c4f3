"""`completion`: print a script that completes commands and flags in a shell."""

from argparse import ArgumentParser, Namespace, _SubParsersAction

import shtab

from ._options import Commands, command
from ._output import write


def add_commands(commands: Commands) -> None:
    example = "completion bash > ~/.local/share/bash-completion/completions/cryptoframe"
    parser = command(commands, example, _completion, engine=False, json=False)
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS)


def _completion(options: Namespace) -> None:
    """Print a shell's completion script."""
    _mark_files(options.main_parser)
    write(shtab.complete(options.main_parser, options.shell))


def _mark_files(parser: ArgumentParser) -> None:
    """Tell shtab which arguments are the names of files."""
    for action in parser._actions:
        if action.metavar in ("FILE", "FOLDER", "PATH", "REQUEST"):
            vars(action)["complete"] = shtab.FILE
        for subcommand in action.choices.values() if isinstance(action, _SubParsersAction) else ():
            _mark_files(subcommand)
