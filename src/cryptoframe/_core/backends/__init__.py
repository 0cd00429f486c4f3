"""How an engine and its keys reach a provider: the backend interface, and its routes."""
