"""What several engines, the benchmark and the command share.

Cryptography on the host   encodings, host_keys, host_mechanisms, rsa_padding
Key services               key_service
Batch devices              batch_engine
Locking a file             file_lock
Finding PKCS#11 modules    modules, softhsm
Commands                   tables, terminal
Published measurements     published
"""
