"""The Python client. Importing it loads NumPy, pyzmq and msgspec only."""

from holoserve.clients.client import Client
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import Event, Playback, Receipt

__all__ = ["Client", "Event", "HoloserveError", "Playback", "Receipt"]
