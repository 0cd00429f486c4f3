"""Moving all of an engine's keys: into a backup, out of one, or to another engine."""
