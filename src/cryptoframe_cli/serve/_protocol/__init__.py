"""The RPC protocol that p11-kit-client.so speaks."""
