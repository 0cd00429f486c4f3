"""The metaslot: a backend that routes over other engines.

backend         where keys are made, and which members an operation may use
members         each member's health, and the log of fallbacks
replicated_key  one key on several members: its replicas, and copies where those are allowed
search          finding keys on all members, and recognising replicas
member_routes   one member's route for such a key
router          failing over from member to member
policies/       the order in which members are tried
"""
