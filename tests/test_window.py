"""The mock and `watch`, worked by real keys and read back from a real X server."""

import contextlib
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from helpers import HOLOSERVE, environment, eventually, pipeline_of, refused, run, serve_command, serving, write_rig
from physics import random_levels, text
from PIL import Image
from scipy import ndimage
from xservers import drop, framebuffer, one_monitor, running, tool

from holoserve.cli.window.layout import ALARM, BACKGROUND, WARNING
from holoserve.cli.window.nudges import Nudge, changes
from holoserve.cli.window.panes import IRIS_INK
from holoserve.clients import Client
from holoserve.pipeline import load_rig

SHAPE = 3, 184, 291  # which the window draws at twice the size
PICTURE = (text(184, 291) * [1, 0.6, 0]).astype(np.uint8)
PHASE, LIGHT, SQUARE = np.s_[:, 36:404, 12:594], np.s_[:, 36:404, 606:1188], np.s_[:, 34:406, 711:1083]
ALERTS, LAST_LINE = np.s_[:, 412:434], np.s_[:, 478:500]


@pytest.fixture(scope="module")
def display():
    with one_monitor(1400, 700) as display:
        tool(display, "xdotool", "mousemove", 303, 220)  # the middle of the phase
        yield display


@pytest.fixture(scope="module")
def served(display, tmp_path_factory):
    """With keys, for which the mock has to let its own window in. At the end, closing the window stops it."""
    folder = tmp_path_factory.mktemp("mock")
    rig = write_rig(folder, SHAPE, "shuffleresnet")
    run("keys", folder)
    with contextlib.ExitStack() as stack:
        with contextlib.chdir(folder):
            address, process = stack.enter_context(serve_command("--rig", rig, "--key", "server.key", display=display))
        client = stack.enter_context(Client(address, key=folder / "client.key"))
        yield SimpleNamespace(client=client, folder=folder, rig=rig)
        children = psutil.Process(process.pid).children(recursive=True)
        press(display, "Escape")
        assert process.wait(20) == 0 and "Traceback" not in process.stderr.read()
        eventually(lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in children))


@pytest.fixture
def mock(served, display):
    show(display, served.client, distance_mm=10)
    yield served
    press(display, "Home", "0", "c")


def press(display, *keys):
    tool(display, "xdotool", "key", *keys)


def has(pixels, colour):
    return (colour == pixels.T).all(-1).any()


def shows_phase(display, client):
    return (framebuffer(display)[PHASE] == client.snapshot().repeat(2, 1).repeat(2, 2)).all()


def show(display, client, **options):
    client.show_image(PICTURE, **options)
    eventually(lambda: shows_phase(display, client), 90)


def likeness(display):
    light = framebuffer(display)[LIGHT][0]
    return np.corrcoef(light.ravel(), PICTURE[..., 0].repeat(2, 0).repeat(2, 1).ravel())[0, 1] if np.ptp(light) else 0


def test_it_refocuses_exposes_saves_the_light_and_lists_its_keys(mock, display):
    show(display, mock.client, distance_mm=0)
    assert likeness(display) < 0.8
    press(display, "Page_Down")
    eventually(lambda: likeness(display) > 0.93)
    full = framebuffer(display)[LIGHT]
    grey = (full > 190) & (full < 210)
    press(display, "comma", "comma")  # a quarter of the light of sRGB's 200 is its 106
    eventually(lambda: abs(np.median(framebuffer(display)[LIGHT][grey]) - 106) < 4)
    press(display, "p", "Page_Up")
    (path,) = eventually(lambda: list(mock.folder.glob("holoserve-near-*.png")))
    assert abs(np.median(np.asarray(Image.open(path)).transpose(2, 0, 1)[grey]) - 106) < 4
    press(display, "h")
    eventually(lambda: has(framebuffer(display)[PHASE], WARNING) and not shows_phase(display, mock.client))
    press(display, "Escape")
    eventually(lambda: shows_phase(display, mock.client))


def test_it_zooms_to_single_pixels_pans_and_resizes(mock, display):
    def shows(top, left):
        large = levels.repeat(16, 1).repeat(16, 2)
        return (framebuffer(display)[:, 34:406, 12:594] == large[:, top : top + 372, left : left + 582]).all()

    mock.client.show_levels(levels := random_levels(SHAPE))
    press(display, "plus", "plus")
    tool(display, "xdotool", "click", 4)
    eventually(lambda: shows(8 * 184 - 186, 8 * 291 - 291))
    press(display, "shift+Right")
    tool(display, "xdotool", "mousedown", 1, "mousemove", 303, 200, "mouseup", 1, "mousemove", 303, 220)
    eventually(lambda: shows(8 * 184 - 186 + 20, 8 * 291 - 291 + 60))
    press(display, "Home")
    eventually(lambda: shows_phase(display, mock.client))
    resize = ["xdotool", "search", "--name", "holoserve mock", "windowsize"]
    tool(display, *resize, 1400, 700)
    eventually(
        lambda: framebuffer(display)[:, 690, 1390].any() and np.ptp(framebuffer(display)[0, 420:500, 20:600]) > 250
    )
    tool(display, *resize, 1200, 506)


def test_a_spot_array_is_shown_as_spots_and_the_spectrum_has_the_iris(mock, display):
    def spots():
        blue = framebuffer(display)[SQUARE][2]
        labels, count = ndimage.label(blue > 150)
        return sorted(np.round(ndimage.center_of_mass(blue, labels, range(1, count + 1)), -1).tolist())

    y, x = np.indices(SHAPE[1:])
    cycles = [(0.2, 0.1), (-0.1, 0.25), (0.05, -0.3)]
    mock.client.show_phase([np.angle(sum(np.exp(2j * np.pi * (y * fy + x * fx)) for fy, fx in cycles))] * 3)
    eventually(lambda: spots() == sorted(np.round(185.5 + 372 * np.array(cycles), -1).tolist()))
    assert not has(framebuffer(display)[SQUARE], IRIS_INK)
    press(display, "3")
    eventually(lambda: has(framebuffer(display)[SQUARE][:, 186, 54:58], IRIS_INK))  # 0.7 of the way to the edge


def test_keys_nudge_the_rig_redraw_the_frame_and_save(mock, display):
    client, colour = mock.client, {"focus_mm": [0.1, 1.1, 0.1], "offset_px": [[0, 0], [0.25, -0.5], [0, 0]]}
    settings = {"steering": {"x_deg": 0.11, "y_deg": -0.01}, "optics": {"iris": 0.69}, "colour": colour}
    wanted = pipeline_of(SHAPE, "shuffleresnet", **settings).encode("image", PICTURE)
    press(display, "D", "d", "w", "z", "e", "g", "E", "l", "i", "i")
    eventually(lambda: (client.snapshot() == wanted).all())
    eventually(lambda: shows_phase(display, client) and has(framebuffer(display)[ALERTS], WARNING))
    press(display, "ctrl+s")
    eventually(lambda: not has(framebuffer(display)[ALERTS], WARNING))
    saved = load_rig(mock.rig)
    assert (saved.steering.y_deg, saved.optics.iris, saved.colour.offset_px[1]) == (-0.01, 0.69, (0.25, -0.5))
    client.configure(steering={"x_deg": 0, "y_deg": 0}, optics={"iris": 0.7}, colour={key: [] for key in colour})
    press(display, "F2")
    eventually(lambda: load_rig(mock.rig).optics.iris == 0.7)


def test_space_stops_and_no_nudge_lights_the_panel_again(mock, display):
    client = mock.client
    press(display, "space")
    eventually(lambda: client.status()["stopped"] and has(framebuffer(display)[ALERTS], ALARM))
    black, revision = client.snapshot(), client.status()["revision"]
    press(display, "e", "q", "shift+space")
    eventually(lambda: client.status()["revision"] > revision)
    with refused("stopped"):
        client.show_image(PICTURE)
    press(display, "F5")
    eventually(lambda: not client.status()["stopped"] and not has(framebuffer(display)[ALERTS], ALARM))
    assert (client.snapshot() == black).all()


def test_a_dropped_file_is_sent(mock, display):
    window = int(tool(display, "xdotool", "search", "--name", "holoserve mock"))
    Image.fromarray(255 - PICTURE).save(path := mock.folder / "-a b%20é;$(x).png")
    mock.client.show_image(255 - PICTURE)
    wanted = mock.client.snapshot()
    mock.client.blank()
    drop(display, window, path, "text/plain")
    drop(display, window, path)
    eventually(lambda: (mock.client.snapshot() == wanted).all())
    eventually(lambda: not has(framebuffer(display)[LAST_LINE], ALARM))
    path.write_text("no picture")
    drop(display, window, path)
    eventually(lambda: has(framebuffer(display)[LAST_LINE], ALARM))
    assert (mock.client.snapshot() == wanted).all()


def test_watch_outlives_a_hold_a_stop_and_a_restart_and_says_each_once(tmp_path):
    def is_blank():
        return (framebuffer(display)[PHASE].T == BACKGROUND).all() and has(framebuffer(display)[ALERTS], ALARM)

    pipeline, log = pipeline_of(SHAPE), tmp_path / "log"
    with contextlib.ExitStack() as stack:
        display = stack.enter_context(one_monitor(1200, 506))
        with serving(pipeline) as address, Client(address) as client, log.open("w") as said:
            command = [*HOLOSERVE, "watch", "--connect", address, "--timeout-s", "1"]
            watcher = stack.enter_context(running(command, env=environment(display), stderr=said))
            tool(display, "xdotool", "mousemove", 300, 300)
            show(display, client)
            press(display, "d")  # which isn't saved, and so is lost with this server
            eventually(lambda: client.status()["last_frame"]["frame"] == 2)
            with client.hold():
                show(display, client, distance_mm=3)
                press(display, "d")
                eventually(lambda: (client.status()["last_error"] or {}).get("code") == "held")
            client.stop()
            eventually(lambda: "stopped" in log.read_text() and shows_phase(display, client))
        eventually(lambda: is_blank() and "No answer" in log.read_text())
        press(display, "D")
        with serving(pipeline, address), Client(address) as client:
            show(display, client)
            press(display, "a")
            eventually(lambda: client.status()["rig"]["steering"]["x_deg"] == -0.01)
            press(display, "Escape")
            assert watcher.wait(20) == 0 and client.blank().state == "presented"
    lines = log.read_text().splitlines()
    assert len(lines) == 4 and all(
        map(str.__contains__, lines, ["holds", "stopped", "No answer", "restarted"], strict=False)
    ), lines


def test_nudges_suit_the_frame_and_the_way_that_the_iris_is_stated(client):
    client.configure(optics={"iris": None, "iris_diameter_mm": 4.5, "focal_length_mm": 100})  # 0.8 of Nyquist
    client.show_pattern("grating")
    nudges = [Nudge("iris", 10), Nudge("focus", 2, laser=0), Nudge("offset", y=5)]
    client.configure(**changes(client.status(), nudges))
    status = client.status()
    colour = status["rig"]["colour"]
    assert (status["lasers"][0]["iris"], colour["focus_dioptres"]) == (0.9, [0.02, 0, 0])
    assert colour["offset_deg"] == [[0, 0.01]] * 3 and colour["offset_px"] == colour["focus_mm"] == []
