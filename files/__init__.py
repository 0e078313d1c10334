"""Reading pictures, arrays, depth maps and videos as the commands do. It imports no torch."""

from holoserve.files.frames import Frame, Meaning, list_inputs, read_file, read_frame
from holoserve.files.pictures import list_pictures, read_picture
from holoserve.files.video import is_video, read_video

__all__ = [
    "Frame",
    "Meaning",
    "is_video",
    "list_inputs",
    "list_pictures",
    "read_file",
    "read_frame",
    "read_picture",
    "read_video",
]
