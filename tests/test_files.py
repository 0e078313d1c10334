"""The files that `send` and `encode` read."""

import itertools
import subprocess
import sys
import time

import av
import cv2
import hdf5storage
import numpy as np
import pytest
import scipy.io
from helpers import pipeline_of, run, serving, write_rig
from physics import field_of, level_distance, scene
from PIL import Image

from holoserve.clients import Client
from holoserve.files import read_picture, read_video

SHAPE = (3, 48, 48)  # square, so that a transpose raises no error
PICTURE = scene(48, 48)
FIELD = field_of(PICTURE)


@pytest.fixture(scope="module")
def served():
    with serving(pipeline := pipeline_of(SHAPE)) as address, Client(address) as client:
        yield pipeline, address, client


@pytest.fixture
def both(served, tmp_path):
    """Gives the levels that `send` and `encode` agree on, or the message that they do."""

    def levels(*arguments):
        sent = run("send", *arguments, "--connect", served[1], cwd=tmp_path)
        encoded = run("encode", *arguments, "--rig", write_rig(tmp_path, SHAPE), "-o", "out.npy", cwd=tmp_path)
        assert sent.stderr == encoded.stderr
        if sent.returncode:
            return sent.stderr
        assert (np.load(tmp_path / "out.npy") == served[2].snapshot()).all()
        return served[2].snapshot()

    return levels


def test_one_field_gives_the_same_levels_by_every_route(served, both, tmp_path):
    last = np.moveaxis(FIELD, 0, -1)
    np.save(tmp_path / "first.npy", FIELD)
    np.save(tmp_path / "last.npy", np.asfortranarray(last).astype(">c16"))
    np.savez_compressed(tmp_path / "one.npz", u=FIELD, wavelengths=[638, 520, 450], note="x")
    scipy.io.savemat(tmp_path / "five.mat", {"U": last.astype(complex), "pitch": 8.0, "name": "x"}, do_compression=True)
    scipy.io.savemat(tmp_path / "struct.MAT", {"run": {"U": last, "z": 1.0}}, appendmat=False)
    hdf5storage.savemat(
        str(tmp_path / "seven.mat"), {"run": {"U": last, "pitch": 8.0}, "name": "x"}, store_python_metadata=False
    )
    expected = served[0].encode("field", FIELD)
    for name in ("first.npy", "last.npy", "one.npz", "five.mat", "struct.MAT", "seven.mat"):
        assert (both(name) == expected).all(), name
    np.savez(tmp_path / "pair.npz", a=np.abs(last), p=np.angle(FIELD))
    assert (
        level_distance(
            both("pair.npz", "--variable", "a", "--phase", "pair.npz", "--phase-variable", "p"), expected
        ).max()
        <= 1
    )


def test_matlabs_logicals_and_whole_doubles_are_not_taken_for_grey_levels(served, both, tmp_path):
    mask = PICTURE[..., 0] > 130
    scipy.io.savemat(tmp_path / "logical.mat", {"mask": mask})
    hdf5storage.savemat(str(tmp_path / "logical73.mat"), {"mask": mask}, store_python_metadata=False)
    scipy.io.savemat(tmp_path / "double.mat", {"mask": mask.astype(np.uint8)})
    saved = bytearray((tmp_path / "double.mat").read_bytes())
    assert saved[144] == 9
    saved[144] = 6  # its class becomes double, and its storage stays bytes, as MATLAB itself writes it
    (tmp_path / "double.mat").write_bytes(saved)
    for name in ("logical.mat", "logical73.mat", "double.mat"):
        assert (both(name, "--as", "image") == served[0].encode("image", mask.astype(float))).all(), name


def test_an_amplitude_and_a_phase_as_pictures_are_linear(served, both, tmp_path):
    phase = (np.add.outer(np.arange(48), 2 * np.arange(48)) * 900).astype(np.uint16)
    Image.fromarray(PICTURE).save(tmp_path / "amplitude.png")
    Image.fromarray(phase).save(tmp_path / "phase.png")
    expected = served[0].encode("field", np.moveaxis(PICTURE, -1, 0) / 255 * np.exp(2j * np.pi * phase / 65536))
    assert level_distance(both("amplitude.png", "--phase", "phase.png"), expected).max() <= 1


def test_pictures_keep_their_depth_alpha_and_turn(tmp_path):
    deep = np.random.default_rng(0).integers(0, 65536, (20, 30, 4), np.uint16)
    for name, colours in itertools.product(("deep.png", "deep.tif"), (3, 4)):
        cv2.imwrite(str(tmp_path / name), deep[..., [2, 1, 0, 3][:colours]])
        assert (read_picture(tmp_path / name) == deep[..., :colours]).all(), name
    turned, picture = Image.Exif(), scene(40, 64)
    turned[0x0112] = 6
    Image.fromarray(np.rot90(picture)).save(tmp_path / "phone.jpg", exif=turned, quality=98, subsampling=0)
    assert (read_picture(tmp_path / "phone.jpg") == np.rot90(Image.open(tmp_path / "phone.jpg"), -1)).all()
    palette = Image.fromarray(picture).quantize(16)
    palette.save(tmp_path / "palette.png", transparency=3)
    assert (read_picture(tmp_path / "palette.png")[..., 3] == 255 * (np.asarray(palette) != 3)).all()


def test_one_picture_and_its_depth_give_the_same_levels_by_every_route(served, both, tmp_path):
    grey = np.repeat([0, 85, 255], 16)[:, None].repeat(48, 1).astype(np.uint8)
    depth_mm = 12 - 9 * (grey / 255)
    for name in ("picture.png", "picture.bmp", "picture.tiff"):
        Image.fromarray(PICTURE).save(tmp_path / name)
    Image.fromarray(grey).convert("RGB").save(tmp_path / "depth8.png")
    Image.fromarray(grey * np.uint16(257)).save(tmp_path / "depth16.png")
    Image.fromarray(depth_mm.astype("f4")).save(tmp_path / "depth.tif")
    scipy.io.savemat(tmp_path / "rgbd.mat", {"rgb": PICTURE, "z": depth_mm})
    for arguments in (
        ["picture.png", "--depth", "depth8.png", "--depth-range", 12, 3],
        ["picture.bmp", "--depth", "depth16.png", "--depth-range", 12, 3],
        ["picture.tiff", "--depth", "depth.tif"],
        ["rgbd.mat", "--as", "image", "--variable", "rgb", "--depth", "rgbd.mat", "--depth-variable", "z"],
    ):
        assert (both(*arguments) == served[0].encode("image", PICTURE, depth_mm=depth_mm)).all(), arguments
    assert "--depth-range" in both("picture.png", "--depth", "depth16.png")
    assert "eyepiece_mm" in both("picture.png", "--depth", "depth.tif", "--depth-unit", "dioptres")
    assert "needs --depth" in both("picture.png", "--depth-range", 1, 2)


def test_holes_in_any_depth_file_take_the_depth_of_the_background(served, both, tmp_path):
    depth_mm, holes = np.full((48, 48), 6, "f4"), np.zeros((48, 48), bool)
    depth_mm[:, 24:], holes[10:20, 8], holes[30, 40] = 14, True, True
    Image.fromarray(PICTURE).save(tmp_path / "in.png")
    np.save(tmp_path / "network.npy", np.where(holes, np.nan, depth_mm)[None])
    (tmp_path / "stereo.pfm").write_bytes(b"Pf 48 48 -1\n" + np.where(holes, np.inf, 200 - depth_mm)[::-1].tobytes())
    Image.fromarray(np.where(holes, 0, 200 * depth_mm).astype("u2")).save(tmp_path / "sensor.png")
    wanted = served[0].encode("image", PICTURE, depth_mm=depth_mm)
    for arguments in (["network.npy"], ["stereo.pfm", "--depth-range", 14, 6], ["sensor.png", "--depth-range", 6, 14]):
        assert np.array_equal(both("in.png", "--depth", *arguments), wanted), arguments


def test_an_unclear_file_names_the_option_that_settles_it(served, both, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    scipy.io.savemat(tmp_path / "two.mat", {"a": FIELD, "b": np.abs(FIELD)})
    np.savez(tmp_path / "pickle.npz", u=np.array([[Trap()]]))
    (tmp_path / "cut.mat").write_bytes((tmp_path / "two.mat").read_bytes()[:9000])
    assert all(word in both("two.mat") for word in ("--variable", "'a' (complex64", "'b'"))
    assert "no array 'c'" in both("two.mat", "--variable", "c")
    assert "--as phase" in both("two.mat", "--variable", "b")
    assert (both("two.mat", "--variable", "b", "--as", "field") == served[0].encode("field", np.abs(FIELD) + 0j)).all()
    assert "pickle.npz" in both("pickle.npz") and not (tmp_path / "sprung").exists()
    assert "Can't read cut.mat" in both("cut.mat")


def write_video(path, greys, rate):
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", rate, width=48, height=48, pix_fmt="yuv420p", bit_rate=10**6)
        for grey in greys:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 48, 3), grey, np.uint8), "rgb24")))
        container.mux(stream.encode())


def test_a_video_plays_at_its_own_rate_and_drops_frames_rather_than_lag(served, tmp_path, monkeypatch):
    pipeline, address, client = served
    write_video(tmp_path / "clip.mp4", range(20, 220, 20), 10)
    start = time.monotonic()
    assert " of 10 frames" in run("send", tmp_path / "clip.mp4", "--connect", address).stdout
    assert time.monotonic() - start > 0.9
    assert np.median(level_distance(client.snapshot(), pipeline.encode("image", np.full((48, 48), 200, np.uint8)))) <= 2
    render = pipeline.render
    monkeypatch.setattr(pipeline, "render", lambda *arguments: time.sleep(0.3) or render(*arguments))
    assert int(run("send", tmp_path / "clip.mp4", "--connect", address).stdout.split()[0]) <= 6
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile clip.mp4\n")
    assert "Can't read the video" in run("send", "list.mp4", "--connect", address, cwd=tmp_path).stderr


@pytest.mark.parametrize(("space", "luma_shares"), [(1, (0.2126, 0.0722)), (6, (0.299, 0.114))], ids=["709", "601"])
def test_a_video_keeps_its_colours_and_its_turn(tmp_path, space, luma_shares):
    red, green, blue = colour = np.array([200, 60, 30])
    luma = luma_shares[0] * red + (1 - sum(luma_shares)) * green + luma_shares[1] * blue
    chroma = [112 * (own - luma) / (1 - share) / 255 for own, share in zip((blue, red), luma_shares[::-1], strict=True)]
    planes = np.tile(np.reshape([16, 128, 128], (3, 1, 1)), (1, 32, 64))
    planes[:, :, :16] = np.rint([16 + 219 * luma / 255, 128 + chroma[0], 128 + chroma[1]]).reshape(3, 1, 1)
    with av.open(tmp_path / "phone.mov", "w") as container:
        stream = container.add_stream("libx264", 30, width=64, height=32, pix_fmt="yuv444p", options={"qp": "0"})
        stream.codec_context.colorspace = space
        stream.set_display_rotation(-90)  # clockwise, so the left edge goes to the top
        container.mux(
            [*stream.encode(av.VideoFrame.from_ndarray(planes.astype(np.uint8), "yuv444p")), *stream.encode()]
        )
    ((_, picture),) = read_video(tmp_path / "phone.mov")
    assert picture().shape == (64, 32, 3) and np.abs(picture()[:12] - colour).max() <= 3


def test_a_folder_plays_in_natural_order_and_is_encoded_whole_or_not_at_all(served, tmp_path):
    pipeline, address, client = served
    (tmp_path / "in").mkdir()
    for number in (1, 2, 10):
        Image.fromarray(scene(48, 48, number)).save(tmp_path / f"in/frame{number}.png")
    (tmp_path / "in/notes.txt").touch()
    assert "3 of 3" in run("send", tmp_path / "in", "--fps", 50, "--connect", address).stdout
    assert (client.snapshot() == pipeline.encode("image", scene(48, 48, 10))).all()
    encode = ["encode", "in", "--rig", write_rig(tmp_path, SHAPE), "--format", "npy", "-o"]
    assert "3/3" in run(*encode, "out", cwd=tmp_path).stderr
    assert (np.load(tmp_path / "out/frame10.npy") == client.snapshot()).all()
    before = {path: path.read_bytes() for path in tmp_path.glob("out/*")}
    Image.fromarray(PICTURE).save(tmp_path / "in/frame1.png")
    (tmp_path / "in/frame3.png").write_text("damaged")
    for output in ("out", "new"):
        assert "frame3.png" in run(*encode, output, cwd=tmp_path).stderr
    assert {path: path.read_bytes() for path in tmp_path.glob("out/*")} == before
    assert {path.name for path in tmp_path.iterdir()} == {"in", "out", "rig.toml"}
    assert "destroy" in run(*encode, "in", cwd=tmp_path).stderr


def test_send_loads_no_torch(served, tmp_path):
    Image.fromarray(PICTURE).save(tmp_path / "in.png")
    program = "import sys; from holoserve.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program, "send", tmp_path / "in.png", "--connect", served[1]], check=True)
