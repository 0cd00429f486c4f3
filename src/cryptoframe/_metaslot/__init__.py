"""The metaslot: an engine that routes over other engines.

_members    the engines, whether each is answering, and the log of fallbacks
_keys       one key on several members: its replicas, and copies where those are allowed
_search     finding keys on all members, and telling replicas from namesakes
_reaching   a member's own route for one of those keys
_routing    moving on from member to member; the policies `order` and `balance`
_fastest    the policy `fastest`, by the `_costs` that it measures
_engine     the engine: where keys are made, and which members an operation may use
"""

from ._engine import Metaslot

__all__ = ["Metaslot"]
