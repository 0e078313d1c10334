"""`holoserve send` with playlists and live sources, through whatever interrupts them."""

import contextlib
import ctypes
import functools
import http.server
import socket
import subprocess
import sys
import threading
import time

import av
import numpy as np
import pytest
from helpers import HOLOSERVE, environment, eventually, pipeline_of, refused, run, serving
from PIL import Image
from test_files import write_video
from xservers import one_monitor

from holoserve.clients import Client
from holoserve.files import read_live

SHAPE = (1, 48, 48)


def flat(grey):
    return np.full((48, 48), grey, np.uint8)


@pytest.fixture(scope="module")
def panel():
    return pipeline_of(SHAPE)


@pytest.fixture
def served(panel, monkeypatch):
    """With the grey at the centre of each picture that the server has taken."""
    greys, check = [], panel.check

    def noting(kind, array, *others, **settings):
        if kind == "image":
            greys.append(int(np.atleast_3d(array)[len(array) // 2, array.shape[1] // 2, 0]))
        return check(kind, array, *others, **settings)

    monkeypatch.setattr(panel, "check", noting)
    with serving(panel) as address, Client(address) as client:
        greys.clear()  # of warming up
        yield address, client, greys


@contextlib.contextmanager
def sending(folder, *arguments, display=None):
    """Yields a call for the lines that the command has said so far."""
    log, command = folder / ".log", [*HOLOSERVE, "send", *map(str, arguments)]
    with log.open("w") as file, subprocess.Popen(command, stderr=file, env=environment(display)) as process:
        try:
            yield lambda: log.read_text().splitlines()
            assert process.poll() is None, log.read_text()
        finally:
            process.terminate()


def count(said, words):
    return sum(words in line for line in said())


def test_videos_animations_and_pages_play_among_a_folders_pictures(served, tmp_path, caplog):
    address, client, greys = served
    images = {grey: Image.fromarray(flat(grey)) for grey in range(10, 100, 10)}
    images[10].save(tmp_path / "z0.25.png")
    write_video(tmp_path / "z0.5.mp4", [20, 30], 30)
    images[40].save(tmp_path / "z1.gif", save_all=True, append_images=[images[50]], duration=20)
    images[60].save(tmp_path / "z1.5.tif", save_all=True, append_images=[images[70], images[80]])
    (tmp_path / "z2.psd").touch()
    assert "8 of 8" in run("send", tmp_path, "--fps", 100, "--connect", address).stdout
    assert greys == pytest.approx(range(10, 90, 10), abs=2) and "'z2.psd'" in caplog.text
    assert "3 of 3" in run("send", tmp_path / "z1.5.tif", "--as", "levels", "--fps", 100, "--connect", address).stdout
    assert (client.snapshot() == 80).all()
    images[90].convert("RGB").save(tmp_path / "hologram.bmp")
    assert run("send", tmp_path / "hologram.bmp", "--as", "levels", "--connect", address).returncode == 0
    assert (client.snapshot() == 90).all()
    (tmp_path / "a.png").touch()
    assert "Can't read" in run("send", tmp_path, "--connect", address).stderr


def test_a_loop_outlives_a_hold_a_stop_and_bad_files_and_says_each_once(served, tmp_path):
    address, client, greys = served
    Image.fromarray(flat(10)).save(tmp_path / "a.png")
    write_video(tmp_path / ".whole.mp4", [200, 200], 50)
    whole = (tmp_path / ".whole.mp4").read_bytes()
    (tmp_path / "b.mp4").write_bytes(whole[: len(whole) // 2])
    np.save(tmp_path / "c.npy", np.ones((5, 5), complex))

    def plays_on():
        greys.clear()
        eventually(lambda: greys.count(10) >= 3)

    with sending(tmp_path, tmp_path, "--loop", "--fps", 50, "--connect", address) as said:
        plays_on()
        with client.hold():
            eventually(lambda: count(said, "Another client"))
        plays_on()
        client.stop()
        accepted = client.status()["frames"]["accepted"]
        time.sleep(0.4)
        assert client.status()["stopped"] and client.status()["frames"]["accepted"] == accepted
        client.resume()
        (tmp_path / "b.mp4").write_bytes(whole)
        eventually(lambda: max(greys) > 190)
        plays_on()
        assert [count(said, words) for words in ("b.mp4", "c.npy", "Another", "stopped", "again")] == [1, 1, 1, 1, 2]


def test_a_loop_outlives_a_restart_and_tells_of_lost_settings(panel, tmp_path):
    write_video(tmp_path / "clip.mp4", [20, 200], 50)

    def plays(client):
        before = client.status()["frames"]["accepted"]
        eventually(lambda: client.status()["frames"]["accepted"] > before + 2)

    with contextlib.ExitStack() as stack:
        with serving(panel) as address, Client(address) as client:
            client.configure(steering={"x_deg": 0.1})
            arguments = tmp_path / "clip.mp4", "--loop", "--timeout-s", 1, "--connect", address
            said = stack.enter_context(sending(tmp_path, *arguments))
            plays(client)
        eventually(lambda: count(said, "doesn't answer"))
        with serving(panel, address), Client(address) as client:
            plays(client)
            assert [count(said, words) for words in ("doesn't answer", "unsaved settings", "again")] == [1, 1, 1]


def test_a_picture_stays_up_for_its_time_and_the_video_goes_on(served, tmp_path):
    address, _, greys = served
    write_video(tmp_path / "clip.mp4", [20] * 29 + [90], 20)
    Image.fromarray(flat(250)).save(tmp_path / "still.png")
    with subprocess.Popen([*HOLOSERVE, "send", tmp_path / "clip.mp4", "--connect", address]) as video:
        eventually(lambda: len(greys) > 1)
        still = threading.Thread(
            target=run, args=("send", tmp_path / "still.png", "--hold-s", 0.6, "--connect", address)
        )
        still.start()
        eventually(lambda: greys[-1] == 250)
        since_s = time.monotonic()
        eventually(lambda: greys[-1] != 250)
        assert time.monotonic() - since_s > 0.4
        still.join()
    assert video.returncode == 0 and greys[-1] == pytest.approx(90, abs=2)


def test_a_mistake_ends_even_a_loop_at_once(served, tmp_path):
    write_video(tmp_path / "clip.mp4", [20, 200], 50)
    for arguments, words in [
        (["missing.mp4", "--loop"], "missing.mp4"),
        (["clip.mp4", "--loop", "--as", "levels"], "A video holds pictures"),
        (["clip.mp4", "--loop", "--depth", "missing.png"], "missing.png"),
        (["clip.mp4", "--hold-s", 1], "one still"),
        (["screen:left"], "screen:640x480+100+50"),
        ([f"webcam:{tmp_path / 'camera'}"], "webcam:"),
        (["file://clip.mp4"], "rtsp"),
    ]:
        result = run("send", *arguments, "--connect", served[0], cwd=tmp_path)
        assert result.returncode == 1 and words in result.stderr, arguments


@contextlib.contextmanager
def streaming(grey, port=0):
    """A transport stream on this host, at 100 frames a second. `grey` gives each frame's. Yields the port."""
    ended = threading.Event()

    def serve():
        with (
            contextlib.suppress(OSError, av.FFmpegError),
            listener.accept()[0] as peer,
            peer.makefile("wb", 0) as file,
            av.open(file, "w", "mpegts", container_options={"flush_packets": "1"}) as container,
        ):
            options = {"tune": "zerolatency", "g": "5", "qp": "1"}
            stream = container.add_stream("libx264", 25, options, width=48, height=48, pix_fmt="yuv420p")
            while not ended.wait(0.01):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.dstack([flat(grey())] * 3), "rgb24")))

    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.settimeout(20)
        (thread := threading.Thread(target=serve)).start()
        try:
            yield listener.getsockname()[1]
        finally:
            ended.set()
            thread.join()


def test_a_slow_reader_of_a_stream_gets_its_newest_picture():
    grey = [50]
    with streaming(lambda: grey[0]) as port, contextlib.closing(read_live(f"tcp://127.0.0.1:{port}")) as pictures:
        assert next(pictures).mean() == pytest.approx(50, abs=2)
        time.sleep(0.2)
        grey[0] = 200
        time.sleep(0.5)
        assert next(pictures).mean() == pytest.approx(200, abs=2)


def test_a_stream_outlives_its_own_end_and_a_stop(served, tmp_path):
    address, client, greys = served
    with contextlib.ExitStack() as stack:
        with streaming(lambda: 50) as port:
            said = stack.enter_context(sending(tmp_path, f"tcp://127.0.0.1:{port}", "--connect", address))
            assert eventually(lambda: greys)[-1] == pytest.approx(50, abs=2)
        eventually(lambda: count(said, "Waiting for it"))
        client.stop()
        with streaming(lambda: 200, port):
            eventually(lambda: count(said, "stopped"))
            assert max(greys) < 60
            client.resume()
            eventually(lambda: greys[-1] > 190)
            assert [count(said, words) for words in ("Can't read", "is back", "stopped")] == [1, 1, 1]


def test_a_stream_that_keeps_its_sound_and_loses_its_pictures_is_lost(monkeypatch):
    def serve():
        with (
            contextlib.suppress(OSError, av.FFmpegError),
            listener.accept()[0] as peer,
            peer.makefile("wb", 0) as file,
            av.open(file, "w", "nut", container_options={"flush_packets": "1", "max_interleave_delta": "1"}) as output,
        ):
            video, sound = output.add_stream("mpeg4", 25, width=48, height=48), output.add_stream("pcm_s16le", 8000)
            for _ in range(5):
                output.mux(video.encode(av.VideoFrame.from_ndarray(np.dstack([flat(50)] * 3), "rgb24")))
            for tick in range(1000):
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 1600), np.int16), layout="stereo")
                silence.sample_rate, silence.pts = 8000, 800 * tick
                output.mux(sound.encode(silence))
                time.sleep(0.01)

    monkeypatch.setattr("holoserve.files.live.PICTURE_TIMEOUT_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        with refused("no_source", "no pictures"):
            list(read_live(f"tcp://127.0.0.1:{listener.getsockname()[1]}"))


def test_a_served_recording_plays_in_time_and_reaches_no_local_file(served, tmp_path):
    write_video(tmp_path / "clip.mkv", range(20, 220, 20), 20)
    write_video(tmp_path / "private.ts", [250] * 9, 25)
    listing = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{(tmp_path / 'private.ts').as_uri()}\n#EXT-X-ENDLIST\n"
    (tmp_path / "list.m3u8").write_text(listing)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, args=[0.02], daemon=True).start()
        root, start_s = f"http://user:secret@127.0.0.1:{web.server_port}", time.monotonic()
        assert "frames shown" in run("send", f"{root}/clip.mkv", "--connect", served[0]).stdout
        assert time.monotonic() - start_s > 0.4 and served[2][-1] == pytest.approx(200, abs=2)
        with refused("no_source", f"http://127.0.0.1:{web.server_port}/list.m3u8"):
            next(read_live(f"{root}/list.m3u8"))
        web.shutdown()


def test_a_screen_or_a_part_of_it(served, tmp_path, monkeypatch):
    with one_monitor(160, 120) as display:
        xlib = ctypes.CDLL("libX11.so.6")
        xlib.XOpenDisplay.restype = ctypes.c_void_p
        connection = ctypes.c_void_p(xlib.XOpenDisplay(display.encode()))
        root, colour = map(ctypes.c_ulong, (xlib.XDefaultRootWindow(connection), 0xC83C1E))
        window = xlib.XCreateSimpleWindow(connection, root, 10, 70, 40, 30, 0, colour, colour)
        xlib.XMapWindow(connection, ctypes.c_ulong(window))
        xlib.XSync(connection, 0)
        monkeypatch.setenv("DISPLAY", display)
        monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
        start_s = time.monotonic()
        whole, part = (next(read_live(source, 0.1)) for source in ("screen", "screen:40x30+10+70"))
        assert time.monotonic() - start_s < 6
        assert whole.shape == (120, 160, 3) and (whole == (200, 60, 30)).all(2).sum() == 1200
        assert part.shape == (30, 40, 3) and (part == (200, 60, 30)).all()
        with refused("no_source", "screen:400x300"):
            next(read_live("screen:400x300"))
        with sending(tmp_path, "screen:40x30+10+70", "--connect", served[0], display=display):
            assert eventually(lambda: served[2][2:])[0] == 200
        xlib.XCloseDisplay(connection)


@pytest.mark.parametrize(("modules", "words"), [("cv2, av", "Import av before cv2"), ("av, cv2", "(120, 160, 3)")])
def test_a_screen_beside_opencv_is_copied_or_refused_and_never_crashes(modules, words):
    program = f"import {modules}; from holoserve.files import read_live; print(next(read_live('screen')).shape)"
    with one_monitor(160, 120) as display:
        result = subprocess.run(
            [sys.executable, "-c", program], env=environment(display), capture_output=True, text=True
        )
    assert words in result.stdout + result.stderr
