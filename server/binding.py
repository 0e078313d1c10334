"""Listening on an address, safely."""

import contextlib
import ipaddress
from urllib.parse import urlsplit

import zmq

from holoserve.protocol.errors import HoloserveError


def _check_loopback(address: str) -> None:
    with contextlib.suppress(ValueError):
        url = urlsplit(address)
        if url.scheme == "ipc" or (url.scheme == "tcp" and ipaddress.ip_address(url.hostname or "").is_loopback):
            return
    raise HoloserveError(
        "bad_address",
        f"{address!r} is not a loopback address such as tcp://127.0.0.1:5555. Anyone who can reach the server "
        "steers the laser, so other addresses need --trusted-network.",
    )


def bind(socket: zmq.Socket[bytes], address: str, trusted_network: bool, option: str) -> str:
    """Return the address with its port filled in. `option` is how a user chooses another."""
    address = address.replace("//localhost:", "//127.0.0.1:")
    if not trusted_network:
        _check_loopback(address)
    socket.linger, socket.ipv6 = 200, "[" in address
    try:
        socket.bind(address)
    except zmq.ZMQError as error:
        remedy = f"Stop the program that has it, or choose another, as in {option} tcp://127.0.0.1:5556."
        message = f"Can't listen on {address}: {zmq.strerror(error.errno or 0)}. {remedy}"
        raise HoloserveError("bad_address", message) from None
    return socket.getsockopt_string(zmq.LAST_ENDPOINT)
