"""From what a user writes to a provider: spec strings, the registry and the configuration file."""
