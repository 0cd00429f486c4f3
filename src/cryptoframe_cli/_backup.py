"""`backup`, `restore` and `copy`: moving many keys, and saying which of them stay behind."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import cryptoframe as cf
from cryptoframe import tools
from cryptoframe.provider import atomic_write
from cryptoframe_engines._common.tables import counted

from . import _files, _objects, _options, _output, _prompts
from ._options import Commands, command, open_engine
from ._wrapping import add_wrapping_key, wrapping_key

_INCOMPLETE = 3
_DONE, _THERE, _EXCLUDED, _LEFT = "done", "already there", "excluded", "left behind"

Row = dict[str, Any]


def add_commands(commands: Commands) -> None:
    backup = command(commands, "backup --with-public-key recovery.pem -o keys.backup", _backup)
    add_wrapping_key(backup, or_public_key=True)
    backup.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write")
    backup.add_argument(
        "--force", action="store_true", help="replace FILE, provided that no key stays behind"
    )
    restore = command(commands, "restore keys.backup --with recovery", _restore)
    restore.add_argument("file", metavar="FILE", help="what `backup` wrote; - is standard input")
    add_wrapping_key(restore)
    _add_destination(restore, "store the keys here, not beside the wrapping key", required=False)
    copy = command(commands, "copy --all --to spare --dry-run", _copy)
    _options.add_key_name(copy)
    copy.add_argument("--all", action="store_true", help="copy every key that can leave")
    _add_destination(copy, "the engine that gets the copies", required=True)
    for parser in (backup, restore, copy):
        for flag, verb in ("--only", "take only"), ("--exclude", "leave out"):
            help = f"{verb} the keys with this id, or with this label, which may end in *"
            parser.add_argument(flag, metavar="NAME", action="append", default=[], help=help)


def _add_destination(parser: ArgumentParser, help: str, *, required: bool) -> None:
    add = parser.add_argument
    add("--to", metavar="SPEC", required=required, help=help)
    _prompts.add_secret_file(parser, "to_pin", "its PIN")
    add("--dry-run", action="store_true", help="say what would happen, and store nothing")


def _backup(options: Namespace) -> int:
    """Write every key that can leave to one file, wrapped, with its names and certificates."""
    if options.output == _files.STANDARD_STREAM:
        options.parser.error("a backup goes to a file, so that it appears whole or not at all")
    tools.require_writable(path := tools.output_path(options.output), options.force)
    with open_engine(options) as engine:
        wrapping, (keys, unknown) = wrapping_key(engine, options), _stored_keys(engine)
        own = [key for key in keys if _is_same(key, wrapping)]
        secret = next((key for key in own if not isinstance(key, cf.PublicKey)), None)
        keys = [key for key in keys if key not in own]
        backup = tools.Backup(secret or wrapping, keys)
        rows = _move_each(options, "Backing up", [*keys, *unknown], backup.add)
        rows += [_row(key) | {"reason": "it is the wrapping key"} for key in own]
        outcomes = {row["outcome"] for row in rows}
        is_complete = _LEFT not in outcomes
        if _DONE not in outcomes or (path.exists() and not is_complete):
            why = f"{path} is kept, since keys stay behind" if path.exists() else "no key is saved"
            _report(options, f"Wrote nothing: {why}", rows, engine=engine.name, output=None)
            return 1
        with atomic_write(path, overwrite=options.force and is_complete, private=True) as file:
            file.write(backup.content())
    if secret:
        _output.warn(
            f"the backup opens only with {_output.in_words(secret)}, so keep a copy of it elsewhere"
        )
    return _report(options, f"Wrote {path}", rows, engine=engine.name, output=options.output)


def _restore(options: Namespace) -> int:
    """Store the keys of a backup. No key is replaced, and running it again is harmless."""
    content = _files.read_small(options.file, "a backup", tools.MAX_BACKUP_BYTES)
    with _files.named_in_errors(options.file):
        file = tools.BackupFile(content)
    with (
        open_engine(options) as source,
        nullcontext(source)
        if options.to is None
        else open_engine(options, "to", "to_pin") as engine,
    ):
        unwrapping = wrapping_key(source, options, to_unwrap=True)
        with tools.Restore(file, unwrapping, engine, options.dry_run) as job:
            rows = _move_each(options, "Restoring", job.entries, job.restore)
    headline = f"Restore to {engine.name}"
    return _report(options, headline, rows, engine=engine.name, backup=file.about)


def _copy(options: Namespace) -> int:
    """Copy one key, or all keys, to another engine."""
    if not options.all:
        if options.dry_run or options.only or options.exclude:
            options.parser.error("--dry-run, --only and --exclude need --all")
        with _options.opened_key(options) as key, open_engine(options, "to", "to_pin") as target:
            _output.report_key(options, "Made a copy:", key.copy_to(target))
        return 0
    if options.label is not None or options.id is not None:
        options.parser.error("give --all, or --label and --id, not both")
    with open_engine(options) as source, open_engine(options, "to", "to_pin") as target:
        keys, unknown = _stored_keys(source)
        if not (keys or unknown):
            raise cf.KeyNotFound(f"{source.name} stores no keys")
        with tools.Migration(source, target, keys, options.dry_run) as job:
            rows = _move_each(options, "Copying", [*keys, *unknown], job.copy)
    return _report(options, f"Copy to {target.name}", rows, engine=target.name)


def _stored_keys(engine: cf.Engine) -> tuple[list[Any], list[Any]]:
    """Return the stored keys, and objects that stand for those that `Engine.keys` leaves out."""
    engine.ping()  # A key store whose path is mistyped would look empty.
    keys = [key for key in engine.keys() if key.persistent]
    others = _objects.other_objects(engine)
    unknown: list[Any] = [each for each in others if each.type in ("private", "secret-key")]
    for name, why in tools.left_out(engine).items():
        unknown.append(Namespace(label=name, id=b"", description=None, why=why))
    return sorted(keys, key=lambda key: key.label or ""), unknown


def _is_same(key: cf.Key, wrapping: cf.Key) -> bool:
    """Say whether a key is the wrapping key or its private half, which a backup cannot hold."""
    if isinstance(key, cf.PrivateKey) and isinstance(wrapping, cf.PublicKey):
        return key.spec == wrapping.spec and key.public_key().der() == wrapping.der()
    return _output.described(key) == _output.described(wrapping)


def _move_each(
    options: Namespace, verb: str, keys: Sequence[Any], step: Callable[[Any], Any]
) -> list[Row]:
    """Take the step with each chosen key. Only an engine's own failure stops the others."""
    for pattern in options.only:
        if not any(_matches(key, [pattern]) for key in keys):
            raise cf.KeyNotFound(f"no key matches --only {pattern!r}")
    rows: list[Row] = []
    taken: set[object] = set()
    for key in _output.tracked(verb, keys):
        rows.append(row := _row(key))
        if _matches(key, options.exclude) or not _matches(key, options.only or ["*"]):
            continue
        try:
            if not hasattr(key, "spec"):
                raise cf.Unsupported(
                    getattr(key, "why", "its type, size or curve has no spec here")
                )
            if not taken.isdisjoint(names := {key.label, key.id} - {None, b""}):
                raise cf.KeyExists("another key has its label or id, and an engine takes only one")
            was_there, lacks = step(key) or (False, [])
        except (cf.EngineUnavailable, cf.AuthenticationFailed):
            raise
        except cf.Error as error:
            row |= {"outcome": _LEFT, "reason": _output.message_of(error)}
        else:
            taken |= names
            row |= {"outcome": _THERE if was_there else _DONE, "lacks": lacks}
    return rows


def _row(key: Any) -> Row:
    type = tools.key_type(key.spec) if hasattr(key, "spec") else key.description
    names = {"label": key.label or None, "id": key.id.hex(), "type": type}
    return {**names, "outcome": _EXCLUDED, "reason": None, "lacks": []}


def _matches(key: Any, patterns: list[str]) -> bool:
    prefixes = tuple(each[:-1] for each in patterns if each.endswith("*"))
    has_id = bool(key.id) and key.id.hex() in map(str.lower, patterns)
    return has_id or key.label in patterns or (key.label or "").startswith(prefixes)


def _report(options: Namespace, headline: str, rows: list[Row], **more: object) -> int:
    """Print what became of each key, and return the exit status."""
    counts = Counter(row["outcome"] for row in rows)
    totals = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    shown = [row | {"lacks": ", ".join(row["lacks"])} for row in rows]
    lines = _output.table(shown, "label", "id", "type", "outcome", "reason", "lacks")
    if dry_run := getattr(options, "dry_run", False):
        headline += " (a dry run, which stored nothing)"
    result = {**more, "dry_run": dry_run, "keys": rows}
    _output.report_change(
        options, result, f"{headline}. {counted(len(rows), 'key')}: {totals}", *lines
    )
    return _INCOMPLETE if counts[_LEFT] else 0
