"""CURVE keys: one file for the server, which lists its clients, and one for each client."""

from os import PathLike
from pathlib import Path
from typing import Annotated, Self

import msgspec
import zmq

from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.files import replacing

FORMAT_VERSION = 1

Z85 = Annotated[str, msgspec.Meta(min_length=40, max_length=40)]


def _public_of(key: str) -> str:
    try:
        return zmq.curve_public(key.encode()).decode()
    except zmq.ZMQError:
        raise ValueError("a key in it is not Z85") from None


class _KeyFile(msgspec.Struct, forbid_unknown_fields=True):
    version: Annotated[int, msgspec.Meta(ge=1, le=FORMAT_VERSION)]
    public: Z85
    secret: Z85

    def __post_init__(self) -> None:
        if _public_of(self.secret) != self.public:
            raise ValueError("its public and secret keys are not a pair")

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        try:
            return msgspec.json.decode(Path(path).read_text("utf-8-sig"), type=cls)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            remedy = "`holoserve keys` makes server.key for `serve`, and a file of its own for each client."
            raise HoloserveError("bad_key", f"Can't use the key {path}: {error}. {remedy}") from None

    def write(self, path: Path) -> None:
        with replacing(path) as scratch:
            scratch.touch(0o600)
            scratch.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")


class ServerKey(_KeyFile):
    clients: dict[str, Z85]  # each one's name, and its public key


class ClientKey(_KeyFile):
    server: Z85  # its public key

    def __post_init__(self) -> None:
        super().__post_init__()
        _public_of(self.server)
