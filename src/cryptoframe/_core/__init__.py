"""Engines and keys, and everything that is the same on all engines.

`engine` and `keys` are what applications hold. They check arguments, and work through a `backend`:
either `provider_backend`, for one provider, or the metaslot's, for several engines.
"""
