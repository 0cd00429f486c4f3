"""Moving all of an engine's keys: into a backup, out of one, or to another engine."""

from .file import MAX_BACKUP_BYTES, BackupFile, Entry
from .migration import Arrival, Migration
from .restoring import Restore
from .saving import Backup, without_backup_route

__all__ = [
    "MAX_BACKUP_BYTES",
    "Arrival",
    "Backup",
    "BackupFile",
    "Entry",
    "Migration",
    "Restore",
    "without_backup_route",
]
