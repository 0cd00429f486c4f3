"""ECDSA, ECDH and DH. pyca computes the results; only their time is the device's."""

from functools import partial
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec

import cryptoframe as cf

from .._common.fork import ForkLock
from .._common.host_mechanisms import signing_arguments
from ._key import DeviceKey
from ._work import Work

# With the GIL released, OpenSSL holds a lock for its random generator.
openssl = ForkLock()


class GroupKey(DeviceKey):
    public: Any

    def exchange(self, peer: Any) -> bytes:
        return self._device.run(Work(self.spec, "exchange"), partial(self._exchange, peer))

    def _exchange(self, peer: Any) -> bytes:
        arguments = (ec.ECDH(), peer) if isinstance(self.spec, cf.EC) else (peer,)
        try:
            with openssl.shared():
                return bytes(self._private.exchange(*arguments))
        except ValueError:
            raise cf.InvalidInput("the peer's key is not a member of the group") from None

    def _sign(self, digest: bytes, mechanism: Any, flipped_bit: int) -> bytes:
        with openssl.shared():
            signature = bytearray(self._private.sign(digest, *signing_arguments(mechanism, True)))
        signature[-1] ^= flipped_bit
        return self._checked(bytes(signature), digest, mechanism)

    def _verify(self, signature: bytes, digest: bytes, mechanism: Any) -> None:
        try:
            self.public.verify(signature, digest, *signing_arguments(mechanism, True))
        except InvalidSignature:
            raise cf.InvalidSignature from None
