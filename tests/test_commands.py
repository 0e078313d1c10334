import json
import os
import signal
import sys

import numpy as np
import pytest
from forking import serve_forked
from helpers import ANY_PORT, eventually, refused, run, segments, serve_command, write_rig
from physics import field_of, random_levels, scene
from PIL import Image

from holoserve.cli.main import main
from holoserve.clients import Client
from holoserve.files import read_file

SHAPE = (3, 120, 200)
PICTURE = scene(120, 200)


def read(path, kind=None):
    return read_file(path, kind)[1]


def test_send_and_encode_give_the_same_levels(tmp_path, address, client):
    Image.fromarray(PICTURE).save(tmp_path / "in.png")
    np.save(tmp_path / "in.npy", field_of(PICTURE))
    rig = write_rig(tmp_path, SHAPE)
    for source, output, options in [("in.png", "out.bmp", ["--distance-mm", "-5"]), ("in.npy", "out.npy", [])]:
        assert "presented" in run("send", tmp_path / source, "--connect", address, *options).stdout
        assert run("encode", tmp_path / source, "-o", tmp_path / output, "--rig", rig, *options).returncode == 0
        assert (read(tmp_path / output, "levels") == client.snapshot()).all()
    assert json.loads(run("status", "--connect", address).stdout)["frames"]["presented"] == 2


def test_a_hologram_file_is_shown_bit_for_bit(tmp_path, address, client):
    Image.fromarray(random_levels(SHAPE).transpose(1, 2, 0)).save(tmp_path / "hologram.png")
    run("send", tmp_path / "hologram.png", "--as", "levels", "--connect", address)
    assert (client.snapshot() == random_levels(SHAPE)).all()


def test_pictures_as_programs_save_them(tmp_path):
    grey, turned = PICTURE[..., 0], Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(np.rot90(PICTURE)).save(tmp_path / "turned.png", exif=turned)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(grey).convert("P").save(tmp_path / "palette.bmp")
    assert (read(tmp_path / "turned.png") == PICTURE).all()
    assert (read(tmp_path / "deep.png") == grey * np.uint16(257)).all()
    assert (np.atleast_3d(read(tmp_path / "palette.bmp")) == grey[..., None]).all()


def test_unclear_and_broken_files_are_refused(tmp_path):
    np.save(tmp_path / "real.npy", np.zeros(SHAPE))
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "real.npy").read_bytes()[:999])
    (tmp_path / "empty.npy").touch()
    (tmp_path / "text.png").write_text("hello")
    with refused("bad_file", "--as phase"):
        read(tmp_path / "real.npy")
    for name in ("pickled.npy", "cut.npy", "empty.npy", "text.png", "absent.png"):
        with refused("bad_file", name):
            read(tmp_path / name, "image")


def test_failures_are_one_line_with_the_remedy(tmp_path, address, capfd, monkeypatch):
    result = run("serve", "--rig", tmp_path / "absent.toml")
    assert result.returncode == 1 and "absent.toml" in result.stderr and result.stderr.count("\n") == 1, result.stderr
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # the rest run in this process, which keeps its handlers
    serve = ["serve", "--display", "none", "--rig", write_rig(tmp_path, SHAPE)]
    for arguments, word in [
        ([*serve, "--bind", address], "in use"),
        ([*serve, "--bind", "tcp://0.0.0.0:*"], "--trusted-network"),
        ([*serve, "--bind", ANY_PORT, "--screen", "1"], "--display slm"),
        (["encode", "in.png", "-o", tmp_path / "lossy.jpg"], ".png"),
    ]:
        assert main(list(map(str, arguments))) == 1
        assert word in (said := capfd.readouterr().err) and said.count("\n") == 1, said


@pytest.mark.skipif(sys.platform != "linux", reason="sends POSIX signals and looks in /dev/shm")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_stops_the_server_and_leaves_no_segment(tmp_path, name):
    serve = serve_command if name == "SIGINT" else serve_forked
    with serve("--rig", write_rig(tmp_path, SHAPE), "--display", "none") as (address, process):
        client = Client(address)
        client.show_levels(random_levels(SHAPE))
        (segment,) = segments(process.pid)
        assert segment.exists()
        (os.kill if name == "SIGKILL" else os.killpg)(process.pid, signal.Signals[name])
        if name != "SIGKILL":
            assert process.wait(20) == 0
            assert all(" INFO " in line for line in process.stderr), "nothing went wrong"
        eventually(lambda: not segment.exists())
        client.close()
