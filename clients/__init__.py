"""The Python client. Importing it loads NumPy, pyzmq and msgspec only."""

from holoserve.clients.client import Client
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import Receipt

__all__ = ["Client", "HoloserveError", "Receipt"]
