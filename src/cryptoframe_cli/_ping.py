"""`ping`: check that an engine answers, and that a key works."""

from argparse import Namespace
from typing import Any

import cryptoframe as cf
from cryptoframe_engines._common.terminal import open_engine

from . import _options
from ._options import Commands, command
from ._output import described, in_words, message_of, report, warn
from ._trials import Trials


def add_commands(commands: Commands) -> None:
    _options.add_key_name(command(commands, "ping --label web --call-timeout 5", _ping))


def _ping(options: Namespace) -> int:
    """Check that an engine answers, and that a key works if one is named."""
    with open_engine(options) as engine:
        members = engine.ping_members() if isinstance(engine, cf.Metaslot) else {}
        lines = [f"{name}: {error or 'answers'}" for name, error in members.items()]
        result: dict[str, Any] = {"engine": engine.name, "up": True}
        result["members"] = [
            {"name": name, "up": not error, "message": error and str(error)}
            for name, error in members.items()
        ]
        try:
            engine.ping()
            lines.append(f"{engine.name} answers.")
            if _options.names_key(options):
                key = engine.find_key(label=options.label, id=options.id)
                use = (trials := Trials(engine)).possible_uses(key)[0]
                trials.run(use, key, trials.checker(key))
                lines.append(f"Used {in_words(key)} to {use.operation}.")
                result["key"] = described(key)
        except cf.Error as error:
            warn(message_of(error))
            result |= {"up": False, "error": type(error).__name__, "message": message_of(error)}
    report(options, result, *lines)
    return 0 if result["up"] else 1
