"""Envelope encryption: each file has its own data key, wrapped by one key that stays on the engine.

python envelope.py encrypt backup.tar backup.tar.enc
python envelope.py decrypt backup.tar.enc backup.tar
"""

import sys
from contextlib import suppress

import cryptoframe as cf

LABEL = "backups"


def wrapping_key(engine: cf.Engine) -> cf.SecretKey:
    with suppress(cf.KeyNotFound):
        return engine.find_key(label=LABEL)
    with suppress(cf.KeyExists):  # another process may have made it just now
        return engine.generate_key(
            cf.AES(256), label=LABEL, persistent=True, usage={"encrypt", "decrypt"}
        )
    return engine.find_key(label=LABEL)


if __name__ == "__main__":
    try:
        with cf.open() as engine:
            match sys.argv[1:]:
                case ["encrypt", source, destination]:
                    cf.encrypt_file(wrapping_key(engine), source, destination)
                case ["decrypt", source, destination]:
                    cf.decrypt_file(engine, source, destination)
                case _:
                    sys.exit(__doc__)
    except cf.Error as error:
        sys.exit(str(error))
