"""Files: reading keys as people have them, writing outputs whole, and encrypting."""
