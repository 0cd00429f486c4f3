"""What surrounds a call: its deadline, its thread, its statistics and its event."""
