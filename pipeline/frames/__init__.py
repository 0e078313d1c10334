"""The kinds of input. Each is checked against the rig, so that encoding it can't go wrong."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from holoserve.pipeline.frames.frame import CLASSES, Frame, Hologram, Options, Reception, Scene, Stream
from holoserve.protocol.arrays import check_dtype, dtype_name
from holoserve.protocol.kinds import Kind

__all__ = ["Frame", "Hologram", "Options", "Reception", "Scene", "Stream", "admit"]

for _module in iter_modules(__path__):  # each class of frame names its own kind
    import_module(f"{__name__}.{_module.name}")


def admit(kind: Kind, values: Any, options: Options, reception: Reception) -> Frame:
    """Shapes are checked before anything is copied, and values on the device. `Frame.confirm` finishes the job."""
    frame_class = CLASSES.get(kind, Frame)  # an unknown kind is refused with its dtype
    source = reception.source(frame_class.as_sent(values, options), kind)
    check_dtype(kind, dtype_name(source))
    options.check(kind, reception.encoder.far_field)
    return frame_class.admit(source, options, reception)
