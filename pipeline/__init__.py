"""The library's front door: a rig, and the pipeline that turns one input into grey levels."""

from holoserve.pipeline.frames import Stream
from holoserve.pipeline.pipeline import Pipeline
from holoserve.pipeline.rig import Rig
from holoserve.pipeline.rig_file import load_rig

__all__ = ["Pipeline", "Rig", "Stream", "load_rig"]
