"""holoserve keys."""

import re
from argparse import Namespace

import zmq

from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.keys import FORMAT_VERSION, ClientKey, ServerKey


def _new_pair() -> tuple[int, str, str]:
    public, secret = zmq.curve_keypair()
    return FORMAT_VERSION, public.decode(), secret.decode()


def keys(options: Namespace) -> None:
    name, server_path = options.client, options.folder / "server.key"
    if not re.fullmatch(r"\w[\w-]{0,63}", name) or name.casefold() == "server":
        raise HoloserveError("bad_key", f"A client can't be called {name!r}. Use letters, digits, - and _.")
    server = ServerKey.read(server_path) if server_path.exists() else ServerKey(*_new_pair(), clients={})
    path, client = options.folder / f"{name}.key", ClientKey(*_new_pair(), server=server.public)
    if name in server.clients or path.exists():
        raise HoloserveError("bad_key", f"There is a key for {name!r} already. Name another client with --client.")
    server.clients[name] = client.public
    client.write(path)
    try:
        server.write(server_path)
    except OSError:
        path.unlink()
        raise
    print(f"Start the server, or start it again, with --key {server_path}. Give {path} to the client alone.")
