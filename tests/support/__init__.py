"""What the tests share: real tokens, the openssl command, and running programs."""
