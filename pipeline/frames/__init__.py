"""The table of the kinds of input. Each is checked against the rig, so that encoding it can't go wrong."""

from typing import Any

from holoserve.pipeline.frames.field import FieldFrame
from holoserve.pipeline.frames.frame import Frame, Hologram, Options, Reception, Scene, Stream
from holoserve.pipeline.frames.holograms import LevelsFrame, PhaseFrame
from holoserve.pipeline.frames.picture import PictureFrame
from holoserve.pipeline.frames.spots import SpotsFrame
from holoserve.protocol.arrays import check_dtype, dtype_name
from holoserve.protocol.messages import Kind
from holoserve.protocol.spots import spot_table

__all__ = ["Frame", "Hologram", "Options", "Reception", "Scene", "Stream", "admit"]

KINDS: dict[Kind, type[Frame]] = {
    "field": FieldFrame,
    "image": PictureFrame,
    "phase": PhaseFrame,
    "levels": LevelsFrame,
    "spots": SpotsFrame,
}


def admit(kind: Kind, values: Any, options: Options, reception: Reception) -> Frame:
    """Shapes are checked before anything is copied, and values on the device. `Frame.confirm` finishes the job."""
    if kind == "spots":
        values = spot_table(values, options.power, options.focus_dioptres)
    source = reception.source(values, kind)
    check_dtype(kind, dtype_name(source))
    options.check(kind, reception.encoder.far_field)
    return KINDS[kind].admit(source, options, reception)
