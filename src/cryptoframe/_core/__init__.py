"""Engines and keys, and everything that is the same on all engines.

`engine` and `keys` are what applications hold. They check arguments, and do `operations` through
one of the `backends`: a provider's, or the metaslot's.
"""
