"""HMAC."""

from cryptography.hazmat.primitives.hmac import HMAC

import cryptoframe as cf

from ..._common.host_mechanisms import HASHES
from .._keys import SecretKey


class HmacKey(SecretKey):
    specs = (cf.HMACKey,)
    operations = "sign", "verify"
    mechanisms = (cf.HMAC,)

    def sign(self, message: bytes, mechanism: cf.HMAC) -> bytes:
        mac = HMAC(self.export(), HASHES[mechanism.hash])
        mac.update(message)
        return mac.finalize()
