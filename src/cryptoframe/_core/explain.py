"""Answering `supports` and `explain`."""

import itertools

from .._algorithms import family_of
from .._algorithms.aes import AES, Opaque
from .._algorithms.base import HASHES, KeySpec, Mechanism
from .._errors import InvalidInput, PermissionDenied, Unsupported, reason_of
from .._util.arguments import of_type, one_of
from ..provider import Request
from . import operations as ops
from .backends.interface import AnyBackend
from .backends.routes import Explanation
from .keys import Key, PrivateKey, PublicKey

_METHODS = (*ops.CREATION, *ops.BY_METHOD)


def answer(
    backend: AnyBackend,
    subject: KeySpec | Key | str,
    mechanism: Mechanism | None,
    method: str | None,
) -> Explanation:
    """Explain the method or, if there is none, the first implied method that is supported."""
    backend.require_open()
    if mechanism is not None:
        of_type(mechanism, Mechanism, "mechanism")
    if isinstance(subject, str):
        methods = [one_of(method or "digest", ("digest",), "operation for a hash")]
    elif isinstance(subject, Key) and subject._backend is not backend:
        raise InvalidInput(f"{subject!r} belongs to another engine", hint="ask that one")
    elif method is not None:
        methods = [one_of(method, _METHODS, "operation")]
    else:
        methods = _implied_methods(subject, mechanism)
    refusals = []
    # Some engines' AES keys have a default of their own.
    mechanisms = [None, Opaque()] if isinstance(subject, AES) and not mechanism else [mechanism]
    for choice, each in itertools.product(mechanisms, methods):
        try:
            return _explain_method(backend, subject, choice, each)
        except (Unsupported, PermissionDenied) as refusal:
            refusals.append(reason_of(refusal))
    return Explanation(None, refusals[0] if refusals else f"{subject} has no such mechanism")


def request_for(method: str, spec: KeySpec, mechanism: Mechanism | None) -> Request:
    if one_of(method, _METHODS, "operation") in ops.CREATION:
        ops.choose_mechanism(method, spec, mechanism)
        return Request(operation=method, spec=spec)
    operation = ops.BY_METHOD[method]
    request = ops.key_request(operation, spec, mechanism)
    if operation.prehashed:
        ops.require_digests(spec, operation.name)
    return request


def _implied_methods(subject: KeySpec | Key, mechanism: Mechanism | None) -> list[str]:
    """Return the methods to ask about: a mechanism's private operation or, with none, all."""
    spec = subject.spec if isinstance(subject, Key) else of_type(subject, KeySpec, "spec")
    operations, types = family_of(spec).operations, family_of(spec).mechanism_types
    fitting = [name for name in operations if not mechanism or type(mechanism) in types(name)]
    if isinstance(subject, Key):
        own = [name for name in fitting if hasattr(subject, name)]
        usable = [name for name in own if subject._key.may(name)]
        fitting = usable or own
    elif mechanism is None:
        return [*ops.CREATION, *fitting]
    return fitting[:1] if mechanism else fitting


def _explain_method(
    backend: AnyBackend, subject: KeySpec | Key | str, mechanism: Mechanism | None, method: str
) -> Explanation:
    if isinstance(subject, str):
        return backend.keyless_route(method, one_of(subject, HASHES, "hash")).explain()
    if not isinstance(subject, Key):
        return backend.explain(request_for(method, of_type(subject, KeySpec, "spec"), mechanism))
    if isinstance(subject, PrivateKey) and hasattr(PublicKey, method):
        subject = subject.public_key()
    if not hasattr(subject, method):
        raise Unsupported(f"a {type(subject).__name__} does not {method}")
    request_for(method, subject.spec, mechanism)
    return subject._route(ops.BY_METHOD[method], mechanism).explain()
