"""Pictures, depth maps and folders, read from Python and held to published values."""

import io
import os
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import OpenEXR
import pillow_heif
import pytest
import scipy.io
import tifffile
from helpers import refused
from PIL import Image, ImageOps

from holoserve.files import (
    Meaning,
    is_video,
    list_inputs,
    list_pictures,
    read_depth,
    read_file,
    read_frame,
    read_picture,
    read_video,
)

CODES = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY, RAMP = CODES[..., 0], np.tile(np.linspace(6, 14, 8, dtype="f4"), (6, 1))
# Linear light from sRGB to Display P3 (CSS Color 4) and to BT.2020 (ITU-R BT.2087).
TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
TO_2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
P3_XY = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329)


def linear(shares):
    return np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)


def coded(light):
    return np.where(light <= 0.0031308, light * 12.92, 1.055 * np.abs(light) ** (1 / 2.4) - 0.055)


def light(picture):
    """As the protocol defines it."""
    shares = np.atleast_3d(picture / (np.iinfo(picture.dtype).max if picture.dtype.kind == "u" else 1))
    assert picture.dtype.name in ("uint8", "uint16", "float32") and shares.shape[2] in (1, 3, 4)
    return np.broadcast_to(linear(shares[..., :3]), (*shares.shape[:2], 3)) * shares[..., 3:].prod(2, keepdims=True)


def assert_light(name, wanted, within=0.002):
    wanted = np.atleast_3d(wanted)
    assert np.abs(light(read_picture(name)) - wanted).max() < within, name


LIGHT = linear(CODES / 255)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tiff(samples, photometric, **more):
    tifffile.imwrite("in.tif", samples, photometric=photometric, **more)
    return "in.tif"


def packed_tiff(values, bits, photometric):
    """Written by hand, since tifffile packs no bits."""
    rows = ((values[..., None] >> np.arange(bits)[::-1]) & 1).reshape(len(values), -1).astype(np.uint8)
    data = np.packbits(rows, 1).tobytes()
    tags = {256: values.shape[1], 257: len(values), 258: bits, 259: 1, 262: photometric, 273: 8, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    Path("in.tif").write_bytes(
        b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + entries + bytes(4)
    )
    return "in.tif"


def png(samples, kind, **chunks):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    rows = b"".join(b"\0" + row.astype(row.dtype.newbyteorder(">")).tobytes() for row in samples)
    head = struct.pack(">2I5B", samples.shape[1], len(samples), 8 * samples.itemsize, kind, 0, 0, 0)
    parts = {"IHDR": head, **chunks, "IDAT": zlib.compress(rows), "IEND": b""}
    Path("in.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunk(key.encode(), parts[key]) for key in parts))
    return "in.png"


def exr(channels, **header):
    OpenEXR.File(header, {name: np.ascontiguousarray(plane) for name, plane in channels.items()}).write("in.exr")
    return "in.exr"


def rgb(prefix, planes):
    return {prefix + colour: planes[..., at] for at, colour in enumerate("RGB")}


@pytest.mark.parametrize("bits", [1, 2, 4, 10, 12, 14])
def test_a_packed_tiff_has_its_own_white(bits):
    white = 2**bits - 1
    values = GREY.astype(int) * white // 200 % (white + 1)
    assert_light(packed_tiff(values, bits, 1), linear(values / white))
    assert bits < 8 or (read_file("in.tif", "levels")[1] == values).all()
    assert read_depth("in.tif", (6, 14)) == pytest.approx(6 + 8 * values / white)
    assert_light(packed_tiff(values, bits, 0), linear(1 - values / white))


@pytest.mark.parametrize("dtype", ["u1", ">u2", "u4", "f2", "f4", "f8"])
def test_a_tiff_of_any_depth_and_photometric_gives_the_same_light(dtype):
    def stored(shares):
        return (np.rint(shares * np.iinfo(dtype).max) if "u" in dtype else shares).astype(dtype)

    shares, alpha = CODES / 255, np.full((6, 8, 1), 0.6)
    grey, grey_light = shares[..., :1], LIGHT[..., :1]
    assert_light(tiff(stored(shares), "rgb", compression="lzw"), LIGHT)
    assert_light(tiff(stored(np.moveaxis(shares, -1, 0)), "rgb", planarconfig="separate", tile=(16, 16)), LIGHT)
    assert_light(tiff(stored(1 - grey[..., 0]), "miniswhite"), grey_light)
    assert_light(tiff(stored(np.dstack([1 - grey, alpha])), "miniswhite", extrasamples=[2]), 0.6 * grey_light)
    assert_light(tiff(stored(np.dstack([shares, alpha])), "rgb", extrasamples=[2]), 0.6 * LIGHT)
    assert_light(tiff(stored(np.dstack([shares * alpha, alpha])), "rgb", extrasamples=[1]), 0.6 * LIGHT, 0.005)
    assert_light(tiff(stored(np.dstack([shares, 0 * alpha])), "rgb", extrasamples=[0]), LIGHT)
    assert_light(tiff(stored(np.dstack([1 - shares, 1 - alpha])), "separated"), linear(0.6 * shares))


def test_a_tiff_of_a_palette_lab_or_ycbcr():
    colormap = np.random.default_rng(1).integers(0, 65536, (3, 256), np.uint16)
    assert_light(tiff(GREY, "palette", colormap=colormap), linear(colormap.T[GREY] / 65535))
    Image.fromarray(GREY).convert("P").save("levels.tif")
    assert (read_file("levels.tif", "levels")[1] == GREY).all()
    # Under D50, sRGB's green is (87.82, -79.27, 80.99).
    green = np.tile(np.rint([87.82 * 655.35, -79.27 * 256, 80.99 * 256]).astype(int).astype("u2"), (6, 8, 1))
    assert_light(tiff(green, "cielab"), [[[0, 1, 0]]], 0.005)
    assert_light(tiff(np.tile(np.uint8([128, 0, 0]), (6, 8, 1)), "cielab"), [0.186])
    Image.new("RGB", (16, 16), (200, 60, 30)).convert("YCbCr").save("plain.tif")
    tiff(np.tile(np.uint8([200, 60, 30]), (16, 16, 1)), "rgb", compression="jpeg")
    for name in ("plain.tif", "in.tif"):
        assert np.abs(read_picture(name) - [200, 60, 30]).max() <= 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_upright(orientation):
    stored = Image.fromarray(CODES)
    stored.getexif()[0x0112] = orientation
    wanted = np.asarray(ImageOps.exif_transpose(stored))
    for name in ("in.png", "in.webp"):
        stored.save(name, exif=stored.getexif(), lossless=True)
    tiff(CODES, "rgb", extratags=[(274, "H", 1, orientation)])
    for name in ("in.png", "in.webp", "in.tif"):
        assert np.array_equal(read_picture(name), wanted), name
    tiff(np.dstack([GREY, *np.full((2, 6, 8), 128, np.uint8)]), "ycbcr", extratags=[(274, "H", 1, orientation)])
    assert np.array_equal(read_picture("in.tif")[..., 0], wanted[..., 0])


@pytest.mark.parametrize("white", [255, 65535])
def test_every_kind_of_transparency_in_a_png_is_black(white):
    codes = (CODES.astype(int) * (white // 255)).astype("u1" if white == 255 else "u2")
    grey, key = codes[..., 0], codes[0, 0].astype(">u2")
    assert_light(png(grey, 0, tRNS=key[:1].tobytes()), LIGHT[..., 0] * (grey != key[0]))
    assert_light(png(codes, 2, tRNS=key.tobytes()), LIGHT * (codes != key).any(2, keepdims=True))
    assert_light(png(codes[..., :2], 4), LIGHT[..., 0] * codes[..., 1] / white)


def test_a_png_is_read_in_the_colours_that_its_chunks_state():
    def deep(shares):
        return np.rint(shares * 65535).astype("u2")

    assert_light(png(deep(LIGHT), 2, gAMA=struct.pack(">I", 100000)), LIGHT)
    assert_light(png(deep(LIGHT[..., 0] ** (1 / 1.8)), 0, gAMA=struct.pack(">I", 55556)), LIGHT[..., 0])
    p3, points = deep(coded(LIGHT @ TO_P3.T)), np.rint(np.roll(P3_XY, 2) * 1e5).astype(">u4").tobytes()
    assert_light(png(p3, 2, cHRM=points), LIGHT)
    assert_light(png(p3, 2, cICP=bytes([12, 13, 0, 1]), gAMA=struct.pack(">I", 100000)), LIGHT)
    srgb = np.array([31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000], ">u4").tobytes()
    assert np.array_equal(read_picture(png(CODES, 2, gAMA=struct.pack(">I", 45455), cHRM=srgb)), CODES)
    assert (read_file(png(GREY, 0, gAMA=struct.pack(">I", 100000)), "levels")[1] == GREY).all()


def test_hdr_keeps_its_light_up_to_the_knee_and_its_highlights_in_order():
    def greys(transfer, signals):
        codes = np.rint(np.tile(np.reshape(signals, (1, -1, 1)), 3) * 65535).astype("u2")
        return light(read_picture(png(codes, 2, cICP=bytes([9, transfer, 0, 1]))))[0, :, 1]

    # ITU-R BT.2408: a grey card is 26 nits, at 38% of either signal. White is 203, at 58% of PQ and 75% of HLG.
    for transfer, signals in {16: [0, 0.38, 0.58, 0.75, 1], 18: [0, 0.38, 0.75, 0.9, 1]}.items():
        black, card, white, *highlights = greys(transfer, signals)
        assert black == 0 and card == pytest.approx(26 / 203, rel=0.03)
        assert 0.85 < white < highlights[0] < highlights[1] <= 1


def test_a_colour_profile_is_followed(caplog):
    srgb = imagecodecs.cms_profile("srgb")
    points = [[*P3_XY[at : at + 2], 1] for at in (0, 2, 4, 6)]
    p3 = imagecodecs.cms_profile("rgb", primaries=np.ravel(points[:3]).tolist(), whitepoint=points[3], gamma=2.2)
    shares, alpha = (LIGHT @ TO_P3.T) ** (1 / 2.2), CODES[..., :1]
    for name in ("in.png", "in.webp", "in.tif"):
        tagged = Image.fromarray(np.dstack([np.rint(shares * 255).astype("u1"), alpha]))
        tagged.save(name, icc_profile=p3, lossless=True)
        assert_light(name, LIGHT * alpha / 255, 0.01)
        Image.fromarray(CODES).save(name, icc_profile=srgb, lossless=True)
        assert np.array_equal(read_picture(name), CODES)
    assert_light(tiff(shares.astype("f4"), "rgb", iccprofile=p3), LIGHT)
    for dtype in (np.uint8, np.uint16):
        fifth = np.full((4, 4), np.iinfo(dtype).max // 5, dtype)
        assert_light(tiff(fifth, "minisblack", iccprofile=imagecodecs.cms_profile("gray", gamma=1.0)), [0.2])
    assert not caplog.text
    Image.fromarray(CODES).save("damaged.png", icc_profile=p3[:140])
    assert np.array_equal(read_picture("damaged.png"), CODES) and "without its colour profile" in caplog.text


def test_a_cameras_adobe_rgb_and_a_printers_cmyk():
    exif = Image.Exif()
    exif[0x8769] = {0xA001: 0xFFFF, 0xA005: {1: "R03"}}
    Image.new("RGB", (8, 8), (219, 0, 0)).save("camera.jpg", exif=exif, quality=100)  # sRGB's red
    assert_light("camera.jpg", [[[1, 0, 0]]], 0.015)
    Image.new("CMYK", (8, 8), (0, 255, 255, 0)).save("print.jpg", quality=100)
    assert_light("print.jpg", [[[1, 0, 0]]], 0.015)


def test_a_phones_heic_is_joined_turned_and_converted(monkeypatch):
    monkeypatch.setattr(pillow_heif.options, "GRID_TILE_SIZE", 64)
    wanted = LIGHT[:2, :3].repeat(50, 0).repeat(50, 1)
    codes = np.rint(coded(np.rot90(wanted) @ TO_P3.T) * 65535).astype("<u2")
    exif, space = Image.Exif(), {"color_primaries": 12, "transfer_characteristics": 13, "matrix_coefficients": 6}
    exif[0x0112] = 6
    photo = pillow_heif.from_bytes("RGB;16", (100, 150), codes.tobytes())
    photo.save("misnamed.jpg", quality=95, chroma=444, exif=exif.tobytes(), **space, full_range_flag=1)
    assert pillow_heif.open_heif("misnamed.jpg").info["tiling"]["num_rows"] > 1
    assert np.abs(light(read_picture("misnamed.jpg")) - wanted)[25::50, 25::50].max() < 0.01


def test_an_avif_is_read_in_the_colours_that_it_states():
    red = np.tile(np.rint(coded(0.5 * TO_2020[:, 0]) * 255).astype("u1"), (16, 16, 1))
    Path("in.avif").write_bytes(imagecodecs.avif_encode(red, 100, primaries=9, transfer=13))
    assert_light("in.avif", [[[0.5, 0, 0]]], 0.01)


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_white_in_a_colour_jpeg_2000_is_white(bits):
    shares = np.where(CODES > 200, 1, CODES / 255)
    codes = np.rint(shares * (2**bits - 1)).astype("u1" if bits == 8 else "u2")
    Path("in.jp2").write_bytes(imagecodecs.jpeg2k_encode(codes, bitspersample=bits))
    assert_light("in.jp2", linear(shares))


def test_exr_and_pfm_hold_linear_light():
    bright = (LIGHT * 1.5).astype("f4")
    assert_light(exr({**rgb("", bright.astype("f2")), "A": np.full((6, 8), 0.5, "f2"), "Z": RAMP}), bright.clip(0, 1))
    assert_light(exr({"Y": bright[..., 0], "Z": RAMP}), bright[..., 0].clip(0, 1))
    assert_light(exr({name.lower(): plane for name, plane in rgb("", bright).items()}), bright.clip(0, 1))
    assert_light(exr(rgb("", (LIGHT @ TO_P3.T).astype("f4")), chromaticities=P3_XY), LIGHT)
    for head, dtype in ((b"PF\n8 6\n-1.0\n", "<f4"), (b"PF\r\n8 6\r\n1 \r\n", ">f4")):
        Path("in.pfm").write_bytes(head + LIGHT[::-1].astype(dtype).tobytes())
        assert_light("in.pfm", LIGHT)
    Path("in.ppm").write_bytes(b"P6\n# 12 bits\n8 6\n4080\n" + (CODES.astype(int) * 16).astype(">u2").tobytes())
    assert_light("in.ppm", LIGHT)


def test_blenders_layers_border_and_background():
    depth = RAMP.copy()
    depth[0] = 1e10
    passes = rgb("View.Combined.", LIGHT.astype("f4")) | rgb("View.Emit.", np.ones((6, 8, 3), "f4"))
    passes |= {"View.Depth.Z": depth} | {f"View.Normal.{axis}": RAMP * 0 for axis in "XYZ"}
    exr(passes, dataWindow=(np.int32([2, 1]), np.int32([9, 6])), displayWindow=(np.int32([0, 0]), np.int32([8, 7])))
    assert_light("in.exr", np.pad(LIGHT[:, :7], ((1, 1), (2, 0), (0, 0))))
    assert read_picture("in.exr", "View.Emit")[3, 3].min() == 65535
    wanted = np.pad(RAMP[1:, :7], ((2, 1), (2, 0)), constant_values=np.nan)
    assert np.array_equal(read_depth("in.exr"), wanted, equal_nan=True)
    exr({"left.Z": RAMP, "right.Z": RAMP + 1})
    with refused("bad_file", "--depth-variable", "'right.Z'"):
        read_depth("in.exr")
    assert (read_depth("in.exr", variable="right.Z") == RAMP + 1).all()
    assert (read_depth(exr(rgb("", np.dstack([RAMP] * 3)))) == RAMP).all()


def test_depth_has_any_axes_of_one_and_holes_set_no_scale():
    holed = RAMP.copy()
    holed[0, 3:6] = np.nan, np.inf, -np.inf
    wanted = np.where(np.isfinite(holed), holed, np.nan)
    for stored in (holed[None], holed[None, None], holed[..., None], np.stack([holed] * 3)):
        np.save("in.npy", stored)
        assert np.array_equal(read_depth("in.npy"), wanted, equal_nan=True)
    np.save("shares.npy", (holed - 6) / 8)
    Path("disparity.pfm").write_bytes(b"Pf\n8 6\n-1\n" + (300 - 10 * holed)[::-1].tobytes())
    assert read_depth("shares.npy", (6, 14)) == pytest.approx(wanted, nan_ok=True)
    assert read_depth("disparity.pfm", (14, 6)) == pytest.approx(wanted, nan_ok=True)
    np.save("in.npy", RAMP * np.nan)
    with refused("bad_file", "only holes"):
        read_depth("in.npy")


def test_a_sensors_map_fills_the_range_and_its_zeros_are_holes(caplog):
    counts = np.tile(np.linspace(500, 3300, 8).astype("u2"), (60, 1))
    counts[0], counts[1, 7] = 0, 9000
    Image.fromarray(counts).save("sensor.png")
    holes = np.where(counts > 0, 1, np.nan)
    assert read_depth("sensor.png", (6, 14)) == pytest.approx(RAMP[0] * holes, nan_ok=True)
    assert "500 to 3300" in caplog.text and "--depth-limits" in caplog.text
    wanted = np.minimum(6 + (counts - 500.0) / 700, 14) * holes
    assert read_depth("sensor.png", (6, 14), (500, 6100)) == pytest.approx(wanted, nan_ok=True)
    # A range that gives the counts their own scale is meant as it stands.
    assert read_depth("sensor.png", (0, 65.535)) == pytest.approx(counts / 1e3 * holes, nan_ok=True)
    with refused("bad_file", "--depth-range"):
        read_depth("sensor.png")
    Image.fromarray(counts + 30000).save("band.png")
    assert np.ptp(read_depth("band.png", (6, 14))) < 1.2 and "only 30000 to 33300" in caplog.text


def test_a_grey_hologram_saved_as_rgb_serves_one_laser_or_three():
    Image.fromarray(GREY).convert("RGB").save("grey.bmp")
    Image.fromarray(CODES).save("colour.bmp")
    grey, colour = (read_frame(name, Meaning(kind="levels")) for name in ("grey.bmp", "colour.bmp"))
    assert np.array_equal(grey.for_lasers(1).array, GREY)
    assert grey.for_lasers(3).array.shape == colour.for_lasers(1).array.shape == (3, 6, 8)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "avif", "tif", "heic"])
def test_animations_and_pages_play_and_are_never_taken_for_a_still(suffix):
    frames = [Image.new("RGBA", (16, 16), (grey, grey, grey, 255)) for grey in (60, 120, 240)]
    for frame in frames:
        frame.paste((255, 255, 255, 0), (0, 0, 8, 16))
    name, durations_ms = f"in.{suffix}", [100] * 3 if suffix in ("tif", "heic") else [40, 200, 80]
    if suffix == "heic":
        pages = pillow_heif.HeifFile()
        for frame in frames:
            pages.add_from_pillow(frame)
        pages.save(name, quality=-1)
    else:
        more = {"disposal": 2} if suffix == "gif" else {"lossless": True} if suffix == "webp" else {}
        frames[0].save(name, save_all=True, append_images=frames[1:], duration=durations_ms, **more)
    durations_s, pictures = zip(*read_video(name), strict=True)
    assert is_video(name) and np.multiply(durations_s, 1e3) == pytest.approx(durations_ms)
    lights = np.array([light(picture())[8, [2, 13], 1] for picture in pictures])
    assert lights == pytest.approx(linear(np.array([[0, 60], [0, 120], [0, 240]]) / 255), abs=0.02)
    with refused("bad_file", "several pages"):
        read_picture(name)


def test_thumbnails_previews_and_stand_ins_are_no_pages():
    with tifffile.TiffWriter("in.tif") as file:
        file.write(CODES[:2], subfiletype=1)
        file.write(CODES)
    assert np.array_equal(read_picture("in.tif"), CODES)
    black, white = Image.new("L", (8, 8), 0), Image.new("L", (8, 8), 255)
    white.save("phone.jpg", "MPO", save_all=True, append_images=[black])
    assert read_picture("phone.jpg").min() == 255
    black.save("in.png", save_all=True, append_images=[white, black], default_image=True)
    assert [picture().max() for _, picture in read_video("in.png")] == [255, 0]


def test_a_file_that_is_cut_short_too_large_or_has_no_white_is_refused():
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    for suffix in ("png", "jpg", "bmp", "webp", "ppm", "avif"):
        Image.fromarray(noise).save(f"in.{suffix}")
    pillow_heif.from_pillow(Image.fromarray(noise)).save("in.heic")
    tiff(noise, "rgb", compression="lzw")
    exr(rgb("", noise.astype("f4")))
    for path in list(Path().iterdir()):
        whole = path.read_bytes()
        for length in (len(whole) * 3 // 4, 20, 0):
            path.write_bytes(whole[:length])
            with refused("bad_file", path.name):
                read_picture(path)
    Path("huge.pgm").write_bytes(b"P5 60000 60000 255\n")
    with refused("bad_file", "60000 x 60000"):
        read_picture("huge.pgm")
    for samples in (RAMP, GREY.astype("i2"), RAMP * np.nan):
        with refused("bad_file", "no known white"):
            read_picture(tiff(samples, "minisblack"))


@pytest.mark.skipif(sys.platform == "win32", reason="its pipes are not in folders")
@pytest.mark.timeout(20)
@pytest.mark.parametrize("suffix", ["png", "npy", "mat", "ts"])
def test_a_pipe_or_a_device_is_refused_unopened(suffix):
    os.mkfifo(f"pipe.{suffix}")
    Path(f"endless.{suffix}").symlink_to("/dev/zero")
    for name in (f"pipe.{suffix}", f"endless.{suffix}"):
        with refused("bad_file", name, "a pipe or a device"):
            list(read_video(name)) if suffix == "ts" else read_file(name)


@pytest.mark.timeout(20)
@pytest.mark.parametrize(("count", "back_to"), [(1, 0), (3, 1), (150, 120)])
def test_pages_that_go_round_in_a_circle_come_to_an_end(count, back_to):
    with tifffile.TiffFile(tiff(np.stack([GREY] * count), "minisblack", metadata=None)) as file:
        last_link, target = file.pages.next_page_offset, file.pages[back_to].offset
    struct.pack_into("<I", data := bytearray(Path("in.tif").read_bytes()), last_link, target)
    Path("in.tif").write_bytes(data)
    assert count <= len(list(read_video("in.tif"))) < 2 * count


def test_damage_is_told_of_once_and_by_name(caplog, capfd):
    stack, render = Path(tiff(np.stack([GREY] * 3), "minisblack")).absolute(), Path(exr({"Y": RAMP}))
    with tifffile.TiffFile(stack) as file:
        stack.write_bytes(stack.read_bytes()[: file.pages[2].offset])
    render.write_bytes(render.read_bytes()[:-9])
    for _ in range(2):
        capfd.readouterr()
        assert len(list(read_video(stack))) == 2
        with refused("bad_file", "cut short"):
            read_picture(render)
    assert capfd.readouterr() == ("", "") and caplog.messages == [
        f"{stack} is damaged, so pages or tags may be left out."
    ]


def test_a_program_is_not_run_and_a_stack_is_not_taken_for_its_first_plane():
    Image.fromarray(CODES).save("program.png", "EPS")
    with refused("bad_file", "PostScript"):
        read_picture("program.png")
    with refused("bad_file", "stack"):
        read_picture(tiff(np.stack([GREY] * 5), "minisblack", imagej=True, truncate=True))


def test_a_frame_that_asks_for_hours_gets_a_minute(caplog):
    Image.fromarray(GREY).save("in.webp", save_all=True, append_images=[Image.fromarray(~GREY)], duration=[10**7, 500])
    assert [duration_s for duration_s, _ in read_video("in.webp")] == [60, 0.5] and "over 60 s" in caplog.text


def test_a_damaged_or_half_copied_matlab_file_is_refused_before_scipy_crashes_on_it():
    scipy.io.savemat(saved := io.BytesIO(), {"run": {"U": RAMP * 1j, "note": "x"}})
    whole, one_by_one = saved.getvalue(), struct.pack("4I", 5, 8, 1, 1)
    before, _, after = whole.rpartition(one_by_one)
    for content in (
        whole[:-320].ljust(len(whole), b"\0"),  # from within the real part, as Windows leaves a copy at first
        whole.replace(one_by_one, struct.pack("4I", 5, 8, 1, 2**28), 1),
        before + struct.pack("4I", 5, 0, 1, 1) + after,
    ):
        Path("in.mat").write_bytes(content)
        with refused("bad_file", "damaged"):
            read_file("in.mat")


@pytest.mark.parametrize(
    "names",
    [
        "frame frame1 Frame2 frame10",
        "z0.125 z0.25 z0.5 z1 z1.5 z10",
        "z0,25mm z0,5mm z1mm",
        "z-10 z-1.5 z-0.25 z0 z0.5 z+1",
        "z_-2 z_-1",
        "frame-1 frame-2 frame-10",
        "shot1.1 shot1.2 shot1.10 shot2.1",
        "2024-01-05_9.5.1 2024-01-05_9.10.1 2024-02-01_1.1.1",
        "t1_z0.25 t1_z0.5 t2_z0.125",
    ],
)
def test_a_folder_is_in_the_order_of_its_numbers(names):
    for name in names.split():
        Path(f"{name}.png").touch()
    assert [path.stem for path in list_inputs(".")] == names.split()


def test_a_folder_says_what_it_leaves_out(tmp_path, caplog):
    (tmp_path / "more").mkdir()
    for name in ("a.png", "b.mts", "c.psd", ".hidden.png", "more/d.HEIC"):
        Path(name).touch()
    assert [path.name for path in list_inputs(tmp_path, videos=True)] == ["a.png", "b.mts"]
    assert [path.name for path in list_inputs(tmp_path)] == ["a.png"]
    assert [path.name for path in list_pictures(tmp_path)] == ["a.png", "d.HEIC"]
    left_out = [message.partition("Left out: ")[2] for message in caplog.messages]
    assert left_out == ["'c.psd', 'more'.", "'b.mts', 'c.psd', 'more'.", "'b.mts', 'c.psd'."]


def test_pictures_need_neither_torch_nor_an_extra():
    Image.fromarray(CODES).save("in.gif", save_all=True, append_images=[Image.fromarray(GREY)])
    names = [tiff(CODES, "rgb"), exr({"Y": RAMP}), png(CODES, 2)]
    program = (
        "import sys; sys.modules.update(torch=None, av=None, pillow_heif=None); from holoserve import files\n"
        f"print(len(list(files.read_video('in.gif'))), *(len(files.read_picture(name)) for name in {names}))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "2 6 6 6\n"
