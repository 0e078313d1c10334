"""Video files give the pictures that a player shows."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import refused
from test_formats import TO_2020, TO_P3, coded, light

from holoserve.files import read_video

CORNER = np.zeros((32, 64, 3), np.uint8)
CORNER[:16, :16] = 200


def write(path, frames, codec="libx264", pix_fmt="yuv444p", prepare=None, options=None, **settings):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, options=options or ({"qp": "0"} if codec == "libx264" else {}))
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = frames[0].width, frames[0].height, pix_fmt
        for key, value in settings.items():
            setattr(context, key, value)
        if prepare:
            prepare(stream)
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base = index, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def frames_of(*pictures):
    return [av.VideoFrame.from_ndarray(one, "rgb24" if one.shape[2] == 3 else "rgba") for one in pictures]


def pictures(path):
    return [picture() for _, picture in read_video(path)]


def flat_yuv(signal, shares, bits, size=(64, 32)):
    """By BT.709's and BT.2020's formulae. `shares` are red's and blue's of the luma."""
    luma = signal @ np.array([shares[0], 1 - sum(shares), shares[1]])
    codes = 16 + 219 * luma, *(128 + 112 * (signal[at] - luma) / (1 - shares[at // 2]) for at in (2, 0))
    frame = av.VideoFrame(*size, "yuv444p" if bits == 8 else "yuv444p10le")
    for plane, code in zip(frame.planes, codes, strict=True):
        np.frombuffer(plane, "u1" if bits == 8 else "<u2")[:] = round(code * 2 ** (bits - 8))
    return frame


def pq(nits):
    power = (nits / 1e4) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(nits):
    scene = nits / 1e3 / ((nits / 1e3) @ [0.2627, 0.678, 0.0593]) ** (1 / 6)
    return np.where(scene < 1 / 12, np.sqrt(3 * scene), 0.17883277 * np.log(abs(12 * scene - 0.28466892)) + 0.55991073)


WANTED = np.array([0.6, 0.1, 0.03])


@pytest.mark.parametrize(
    ("signal", "bits", "primaries", "transfer"),
    [
        (coded(TO_P3 @ WANTED), 8, 12, 13),
        (coded(TO_2020 @ WANTED), 10, 9, 14),
        (WANTED, 10, 1, 8),
        (pq(203 * TO_2020 @ WANTED), 10, 9, 16),
        (hlg(203 * TO_2020 @ WANTED), 10, 9, 18),
    ],
    ids=["p3", "2020", "linear", "pq", "hlg"],
)
def test_primaries_transfer_and_hdr(tmp_path, signal, bits, primaries, transfer):
    frame = flat_yuv(signal, (0.2627, 0.0593), bits)
    tags = {"colorspace": 9, "color_primaries": primaries, "color_trc": transfer}
    (picture,) = pictures(write(tmp_path / "in.mp4", [frame], pix_fmt=frame.format.name, **tags))
    assert light(picture)[8, 8] == pytest.approx(WANTED, abs=0.012)


def test_untagged_high_definition_is_bt709_and_a_log_curve_is_refused(tmp_path):
    frame = flat_yuv(coded(WANTED), (0.2126, 0.0722), 8, (1280, 16))
    assert light(pictures(write(tmp_path / "in.mp4", [frame]))[0])[8, 8] == pytest.approx(WANTED, abs=0.012)
    with refused("bad_file", "transfer 9"):
        pictures(write(tmp_path / "log.mp4", frames_of(CORNER), color_trc=9))


def with_matrix(path, a, b, c, d):
    data = bytearray(write(path, frames_of(CORNER)).read_bytes())
    terms = [round(65536 * term) for term in (a, b, 0, c, d, 0, 0, 0)]
    struct.pack_into(">9i", data, data.rindex(b"tkhd") + 44, *terms, 1 << 30)
    path.write_bytes(data)
    return pictures(path)[0]


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize("first", [1, -1])
@pytest.mark.parametrize("second", [1, -1, 2])
def test_the_whole_display_matrix(tmp_path, swap, first, second):
    a, b, c, d = (0, first, second, 0) if swap else (first, 0, 0, second)
    picture, matrix = with_matrix(tmp_path / "in.mp4", a, b, c, d), np.array([[a, b], [c, d]])
    assert picture.shape[1::-1] == tuple(abs([64, 32] @ matrix))
    lit = np.argwhere(picture[..., 0] > 100).mean(0)[::-1] + 0.5 - np.divide(picture.shape[1::-1], 2)
    assert lit == pytest.approx([8 - 32, 8 - 16] @ matrix, abs=0.6)


def test_an_odd_angle_and_wide_pixels(tmp_path):
    picture = with_matrix(tmp_path / "in.mp4", 0.8, 0.6, -0.6, 0.8)
    lit = np.argwhere(picture[..., 0] > 100).mean(0)[::-1] + 0.5 - np.divide(picture.shape[1::-1], 2)
    assert lit == pytest.approx([-24 * 0.8 + 8 * 0.6, -24 * 0.6 - 8 * 0.8], abs=0.6)
    for name in ("wide.mp4", "wide.mkv", "wide.mts"):
        picture = pictures(write(tmp_path / name, frames_of(*[CORNER] * 9), sample_aspect_ratio=Fraction(3, 2)))[0]
        assert picture.shape == (32, 96, 3) and (picture[4, :, 0] > 100).sum() == 24, name


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"), [("a.mov", "qtrle", "argb"), ("a.webm", "libvpx-vp9", "yuva420p")]
)
def test_transparent_is_black(tmp_path, name, codec, pix_fmt):
    clear = np.dstack([np.full_like(CORNER, 255), np.where(CORNER[..., 0], 255, 0).astype(np.uint8)])
    (picture,) = pictures(write(tmp_path / name, frames_of(clear), codec, pix_fmt))
    assert light(picture)[[4, 28], [4, 60], 0] == pytest.approx([1, 0], abs=0.03)


def test_a_camcorders_fields_are_not_combed_and_its_stream_may_start_anywhere(tmp_path):
    combed = np.zeros((20, 32, 64, 3), np.uint8)
    for index, picture in enumerate(combed):
        picture[::2, : 4 * index], picture[1::2, : 4 * index + 2] = 200, 200
    options = {"qp": "1", "x264-params": "tff=1:keyint=5:bframes=0"}
    path = write(tmp_path / "in.m2ts", frames_of(*combed), pix_fmt="yuv420p", options=options)
    durations_s, calls = zip(*read_video(path), strict=True)
    assert durations_s == pytest.approx([0.04] * 20)
    assert np.abs(np.diff(calls[10]()[8:24].astype(int), axis=0)).max() < 60
    path.write_bytes(path.read_bytes()[192 * 9 :])
    assert 10 <= len(pictures(path)) < 20


def test_a_video_that_is_cut_short_says_so(tmp_path, caplog):
    noise = np.random.default_rng(0).integers(0, 256, (75, 32, 32, 3), np.uint8)
    path = write(tmp_path / "in.mkv", frames_of(*noise), "ffv1")
    assert len(pictures(path)) == 75 and not caplog.text
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    assert len(pictures(path)) < 30 and "cut short" in caplog.text
