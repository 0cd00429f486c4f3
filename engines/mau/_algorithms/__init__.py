"""The algorithm families, and which of them a profile accepts."""

import cryptoframe as cf

from .._model.cost import Job
from .._model.profile import Profile
from .._model.work import Work
from .aes import AesKey
from .base import AsymmetricKey
from .dh import DhKey
from .dsa import DsaKey
from .ec import EcKey
from .rsa import RsaKey

ASYMMETRIC: dict[type[cf.KeySpec], type[AsymmetricKey]]
ASYMMETRIC = {cf.RSA: RsaKey, cf.DSA: DsaKey, cf.DH: DhKey, cf.EC: EcKey}
FAMILIES: dict[type[cf.KeySpec], type[AsymmetricKey | AesKey]] = {**ASYMMETRIC, cf.AES: AesKey}


def job(profile: Profile, work: Work) -> Job:
    return FAMILIES[type(work.spec)].job(profile, work)


def accepts(profile: Profile, work: Work) -> bool:
    return FAMILIES[type(work.spec)].accepts(profile, work)


def unsupported(profile: Profile) -> cf.Unsupported:
    """Return the error for work that the device declines, which lists what it does."""
    limits = {kind.__name__: getattr(profile, key.size_limit) for kind, key in ASYMMETRIC.items()}
    offers = [f"{name} up to {bits}" for name, bits in limits.items() if bits]
    if offers:
        offers[0] += " bits"
    offers += [f"AES-{mode.upper()}" for mode in profile.aes_modes]
    if not offers:
        return cf.Unsupported(f"the {profile.name} does nothing: its profile names no algorithm")
    listed = " and ".join(filter(None, [", ".join(offers[:-1]), offers[-1]]))
    return cf.Unsupported(f"the {profile.name} does only {listed}")
