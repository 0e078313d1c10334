"""Decoding with FFmpeg, and turning its frames into the pictures that a player would show."""

import itertools
import math
import struct
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import VideoReformatter
from PIL import Image

from holoserve.files.colour import SRGB, Space, from_space
from holoserve.files.raster import Array, Raster, check_size
from holoserve.files.reporting import open_regular, reading, warn_once

Matrix = tuple[int, int, int, int]  # a display matrix (a, b, c, d) takes (x, y) to (ax + cy, bx + dy)

REMEDY = "Give a whole video file, such as MP4 with H.264."
UNSPECIFIED = 2  # H.273's code
YUV_WHITE = 255 << 8  # where FFmpeg puts white when it makes 16-bit RGB of YUV
JUMP_S = 10  # between two frames of a transport stream, it is a cut in the clock and no pause
SHORTFALL_S = 1


def video_stream(container: Any) -> Any:
    """Cover art is no video."""
    stream = container.streams.best("video")
    if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
        raise ValueError("it holds no video")
    if stream.codec_context is None:
        raise ValueError("FFmpeg has no decoder for its video")
    return stream


def _decoded(packets: Iterator[Any], stream: Any, name: str, threads: str) -> Iterator[Any]:
    decoder = stream.codec_context
    if any(key.lower() == "alpha_mode" and value == "1" for key, value in stream.metadata.items()):
        # WebM keeps its alpha beside the frames, where only libvpx looks.
        decoder = av.CodecContext.create({"vp8": "libvpx", "vp9": "libvpx-vp9"}.get(decoder.name, decoder.name), "r")
    decoder.thread_type, begun = threads, False
    for packet in packets:
        try:
            frames = decoder.decode(packet)
        except av.InvalidDataError:
            frames = None
        if begun and (frames is None or any(frame.is_corrupt for frame in frames)):  # a stream may start mid-frame
            warn_once(f"{name} has damaged frames. They are left out or patched.")
        for frame in frames or ():
            frame.time_base, begun = stream.time_base, True
            yield frame


def _deinterlaced(frames: Iterator[Any]) -> Iterator[Any]:
    for frame in frames:
        if not frame.interlaced_frame:
            yield frame
            continue
        graph = Graph()
        nodes = graph.add_buffer(frame), graph.add("bwdif", "send_frame:deint=interlaced"), graph.add("buffersink")
        graph.link_nodes(*nodes).configure()
        form = frame.width, frame.height, frame.format.name
        for one in itertools.chain([frame], frames, [None]):
            changed = one is not None and (one.width, one.height, one.format.name) != form
            graph.push(None if changed else one)
            try:
                while True:
                    yield graph.pull()
            except av.BlockingIOError, av.EOFError:
                if changed:
                    break


def decode_frames(packets: Iterator[Any], stream: Any, name: str, *, live: bool = False) -> Iterator[Any]:
    """Threads that each take a frame are the faster, but they hold frames back."""
    return _deinterlaced(_decoded(packets, stream, name, "SLICE" if live else "AUTO"))


def _matrix(stated: bytes | None) -> Matrix:
    a, b, _, c, d = struct.unpack_from("=5i", stated) if stated else (0,) * 5
    return (1, 0, 0, 1) if a * d == b * c else (a, b, c, d)


def _turned(picture: Array, matrix: Matrix) -> Array:
    """All that the matrix does but scale."""
    a, b, c, d = matrix
    if b == c == 0:
        return picture[:: np.sign(d), :: np.sign(a)]
    if a == d == 0:
        return picture.swapaxes(0, 1)[:: np.sign(b), :: np.sign(c)]
    # Another angle. The frame grows to hold all of the picture.
    forward = np.array([[a, c], [b, d]]) / np.hypot([a, c], [b, d])
    size = np.array(picture.shape[1::-1])
    bounds, backward = np.ceil(np.abs(forward) @ size).astype(int), np.linalg.inv(forward)
    affine = np.column_stack([backward, (size - backward @ bounds) / 2]).ravel().tolist()
    image = Image.fromarray(picture if picture.itemsize == 1 else (picture >> 8).astype(np.uint8))
    return np.asarray(image.transform(tuple(bounds), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR))


class Presentation:
    """Applies what a stream says of its colours, crop, pixel aspect and display matrix. One thread may use it."""

    def __init__(self, stream: Any, name: str) -> None:
        self._name, self._scaler = Path(name), VideoReformatter()
        stated = stream.codec_context.coded_side_data
        self._crop = struct.unpack("<4I", stated["frame_cropping"]) if "frame_cropping" in stated else (0, 0, 0, 0)
        self._matrix, self._profile = _matrix(stated.get("display_matrix")), stated.get("icc_profile")
        # FFmpeg gives a stretching matrix as the stream's aspect, but along the wrong axis if the matrix also turns.
        stretch = math.hypot(*self._matrix[:2]) / math.hypot(*self._matrix[2:])
        plain = math.isclose(stretch, 1, rel_tol=0.01)
        aspect = (stream if plain else stream.codec_context).sample_aspect_ratio
        self._aspect = float(aspect or 1) * (1 if plain else stretch)

    def picture(self, frame: Any) -> Array:
        space = SRGB if self._profile else Space.of_codes(frame.color_primaries, frame.color_trc)
        form = frame.format
        deep = space != SRGB and form.components[0].bits > 8
        clear = form.has_palette or any(component.is_alpha for component in form.components)
        wide, tall = max(self._aspect, 1), max(1 / self._aspect, 1)
        check_size(width := round(frame.width * wide), height := round(frame.height * tall))
        # Players take high definition for BT.709 where it says nothing, and FFmpeg would take it for BT.601.
        unsaid = frame.colorspace == UNSPECIFIED and (frame.width >= 1280 or frame.height > 576)
        rgb = self._scaler.reformat(
            frame,
            width,
            height,
            (("rgb24", "rgba"), ("rgb48le", "rgba64le"))[deep][clear],
            src_colorspace="itu709" if unsaid else None,
        )
        top, bottom, left, right = np.rint(np.multiply(self._crop, (tall, tall, wide, wide))).astype(int)
        samples: Array = np.asarray(rgb.to_ndarray())[top : height - bottom, left : width - right]
        if space != SRGB:
            white = 255 if not deep else 65535 if form.is_rgb else YUV_WHITE
            srgb = from_space(samples[..., :3], white, space)
            samples = np.dstack([srgb, samples[..., 3] * np.uint16(1 if deep else 257)]) if clear else srgb
        return Raster(self._name, _turned(samples, self._matrix), self._profile or SRGB).picture()


def _stated_length_s(stream: Any) -> float:
    """Matroska gives it in a tag."""
    if stream.duration or "DURATION" not in stream.metadata:
        return float((stream.duration or 0) * stream.time_base)
    hours, minutes, seconds = map(float, stream.metadata["DURATION"].split(":"))
    return 3600 * hours + 60 * minutes + seconds - float((stream.start_time or 0) * stream.time_base)


def read_video_file(path: Path) -> Iterator[tuple[float, Callable[[], Array]]]:
    # With no protocol allowed, a playlist in disguise can't lead FFmpeg to other files or hosts.
    options, name = {"protocol_whitelist": "none"}, f"the video {path}"
    with reading(name, REMEDY), open_regular(path) as file, av.open(file, "r", options=options) as container:
        stream = video_stream(container)
        presentation, usual_s, played_s = Presentation(stream, str(path)), 1 / float(stream.guessed_rate or 25), 0.0
        jumps = container.format.flags & av.format.Flags.ts_discont.value

        def picture(frame: Any) -> Array:
            with reading(name, REMEDY):
                return presentation.picture(frame)

        frames: Iterator[Any] = itertools.chain(decode_frames(container.demux(stream), stream, str(path)), [None])
        for frame, following in itertools.pairwise(frames):
            if following is None:
                gap_s = float(frame.duration * frame.time_base)
            else:
                gap_s = 0 if None in (following.time, frame.time) else following.time - frame.time
            duration_s = usual_s if gap_s <= 0 or (jumps and gap_s > JUMP_S) else gap_s
            played_s += duration_s
            yield duration_s, partial(picture, frame)
        if not played_s:
            raise ValueError("it holds no frames")
        if not jumps and played_s + SHORTFALL_S < (length_s := _stated_length_s(stream)):
            warn_once(f"{path} is cut short: it should last {length_s:.0f} s.")
