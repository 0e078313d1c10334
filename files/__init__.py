"""Reading pictures, arrays, depth maps, videos and live sources as the commands do. It imports no torch."""

from holoserve.files.depth import read_depth
from holoserve.files.folders import list_inputs, list_pictures
from holoserve.files.frames import Frame, Meaning, read_file, read_frame
from holoserve.files.live import read_live
from holoserve.files.pictures import read_picture
from holoserve.files.video import is_video, read_video

__all__ = [
    "Frame",
    "Meaning",
    "is_video",
    "list_inputs",
    "list_pictures",
    "read_depth",
    "read_file",
    "read_frame",
    "read_live",
    "read_picture",
    "read_video",
]
