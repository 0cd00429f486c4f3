"""Key rings: numbered series of stored keys, for rotation and envelope encryption."""
