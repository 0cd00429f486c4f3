"""An audit hook that lets a process reach only the loopback ports in OWN_PORTS, if that is set.

It stops any other connection or look-up of a name before it begins, and lists it in STRAY_LOG.
"""

import os


def hook(event, arguments):
    if event not in ("socket.connect", "socket.getaddrinfo") or "OWN_PORTS" not in os.environ:
        return
    address = arguments[1] if event == "socket.connect" else arguments
    if address[0] != "127.0.0.1" or str(address[1]) not in os.environ["OWN_PORTS"].split():
        with open(os.environ["STRAY_LOG"], "a") as log:  # noqa: PTH123
            print(event, address, file=log)
        raise PermissionError(f"{address} is not one of the test's servers")
