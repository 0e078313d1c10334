"""The windows, read back from real X servers."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from forking import run_forked, serve_forked, start
from helpers import ANY_PORT, environment, eventually, make_pipeline, write_rig
from physics import behind_iris, light_of, random_levels, text
from xservers import cursor_is_visible, framebuffer, need, one_monitor, running, tool, two_monitors

from holoserve.clients import Client, HoloserveError

DESKTOP = 0x10, 0x20, 0x30
IDEAL = '[calibration]\npanel = "ideal"'  # a typical one takes a while to design for


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    with two_monitors(tmp_path_factory.mktemp("xorg")) as display:
        yield display


@contextlib.contextmanager
def panel(folder, shape, screen, display):
    rig = write_rig(folder, shape, more=IDEAL)
    arguments = ["--rig", rig, "--display", "slm", "--screen", screen]
    with serve_forked(*arguments, display=display) as (address, process), Client(address) as client:
        yield client, process


@pytest.mark.parametrize("shape", [(1, 241, 333), (3, 241, 333), (3, 1080, 1920)])
def test_random_levels_reach_the_framebuffer_bit_for_bit(tmp_path, shape):
    with one_monitor(shape[2], shape[1]) as display, panel(tmp_path, shape, 0, display) as (client, _):
        assert (framebuffer(display) == client.snapshot()).all()
        assert np.mean(np.abs(behind_iris(light_of(framebuffer(display)))) ** 2) < 1e-3
        for seed in range(3):
            client.show_levels(random_levels(shape, seed))
            assert (framebuffer(display) == random_levels(shape, seed)).all()


@pytest.mark.parametrize("window_manager", [None, "openbox"])
def test_the_second_monitor_gets_the_levels_and_keeps_them(tmp_path, desk, window_manager):
    levels = random_levels((3, 480, 640))
    with contextlib.ExitStack() as stack:
        if window_manager:
            need(window_manager)
            command = [window_manager, "--startup", "echo up"]
            stack.enter_context(running(command, env=environment(desk), stdout=subprocess.PIPE)).stdout.readline()
        tool(desk, "xsetroot", "-cursor_name", "left_ptr")
        tool(desk, "xdotool", "mousemove", 100, 100)
        client, process = stack.enter_context(panel(tmp_path, levels.shape, "dummy1", desk))
        client.show_levels(255 - levels)
        assert cursor_is_visible(desk) and tool(desk, "xdotool", "getmouselocation").startswith(b"x:100 y:100 ")
        assert (framebuffer(desk)[:, :480, 800:] == 255 - levels).all()
        tool(desk, "xdotool", "mousemove", 1000, 200, "click", 1, "key", "Escape", "key", "alt+F4", "sleep", 0.3)
        client.show_levels(levels)
        assert (framebuffer(desk)[:, :480, 800:] == levels).all()
        assert not framebuffer(desk)[:, :, :800].any()
        assert process.poll() is None and not cursor_is_visible(desk)
        process.send_signal(signal.SIGTERM if window_manager else signal.SIGINT)  # a clean stop releases the screen
        assert process.wait(20) == 0 and not framebuffer(desk).any()
        eventually(lambda: not backdrops(desk))


@contextlib.contextmanager
def own_desk(folder):
    """For tests that change the screens, or leave black on them. Its desktop is one colour, with no black in it."""
    with two_monitors(folder) as display:
        tool(display, "xsetroot", "-solid", "#102030")
        yield display


def on_panel(display, left=800):
    return framebuffer(display)[:, :480, left : left + 640]


def stays_on_top_and_awake(display, levels):
    tool(display, "xset", "s", "1", "s", "noblank")
    with running(["xlogo", "-geometry", "200x100+700+100"], env=environment(display)):  # across both monitors
        eventually(lambda: (framebuffer(display)[:, 100:200, 700:800] == 255).any())
        eventually(lambda: (on_panel(display) == levels).all())
    time.sleep(1.5)
    assert (framebuffer(display)[:, 0, 0] == DESKTOP).all() and (on_panel(display) == levels).all()
    tool(display, "xset", "s", "off")


def test_frames_fail_while_the_screen_is_wrong_and_it_recovers(tmp_path, monkeypatch):
    levels, locked = random_levels((1, 480, 640)), tmp_path / "locked"
    (tmp_path / "loginctl").write_text(
        f'#!/bin/sh\ncase $1 in show-seat) echo 7;; *) [ $2 = 7 ] && cat "{locked}";; esac'
    )
    (tmp_path / "loginctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    locked.write_text("no")

    def right(left=800):
        eventually(lambda: client.status()["screen_fault"] is None and (on_panel(display, left) == levels).all())
        assert client.show_levels(levels).state == "presented"

    def refusal():
        try:
            client.show_levels(levels)
        except HoloserveError as error:
            return f"{error.code}: {error}"
        return ""

    def wrong(words):
        eventually(lambda: words in (client.status()["screen_fault"] or ""))
        assert refusal().startswith("bad_screen")

    def xrandr(*options, output="DUMMY1"):
        tool(display, "xrandr", "--output", output, *options)

    def again_and_again(command):
        return running(["sh", "-c", f"while :; do {command}; sleep 0.02; done"], env=environment(display))

    with own_desk(tmp_path) as display, panel(tmp_path, levels.shape, 1, display) as (client, process):
        black = client.snapshot()
        client.show_levels(levels)
        stays_on_top_and_awake(display, levels)
        right()
        xrandr("--gamma", "1:0.97:0.9")
        wrong("night light")
        xrandr("--gamma", "1:1:1")
        right()
        tool(display, "xrandr", "--addmode", "DUMMY1", "for-DUMMY0")
        xrandr("--mode", "for-DUMMY0", "--pos", "640x0")
        wrong("to 800 x 600")
        eventually(lambda: (on_panel(display, 640) == black).all())
        xrandr("--off")
        wrong("off or unplugged")
        xrandr("--mode", "for-DUMMY1", "--pos", "800x0")
        right()
        xrandr("--pos", "720x0")  # as when another monitor's mode changes
        right(720)
        xrandr("--pos", "800x0")
        right()
        window = tool(display, "xdotool", "search", "--name", "holoserve SLM").decode().strip()
        cover = ["xlogo", "-geometry", "9x9+900+100", "-name", "locker"]
        for command, words in [
            ("xset s activate", "screen saver"),
            (f"xdotool windowmove {window} 0 0", "moved"),
            ("xdotool search --name locker windowraise", "covers the panel"),
        ]:
            with (
                again_and_again(command),
                running(cover if "locker" in command else ["true"], env=environment(display)),
            ):
                eventually(lambda words=words: re.match(f"bad_screen: .*{words}", refusal()))
            right()
        for has_the_console, expect in [(0, lambda: wrong("taken its place")), (1, right)]:
            tool(display, "xprop", "-root", "-f", "XFree86_has_VT", "32i", "-set", "XFree86_has_VT", has_the_console)
            expect()
        locked.write_text("yes")
        wrong("locked")
        locked.write_text("no")
        right()
        tool(display, "xdotool", "windowkill", window)  # the server ends by an exception
        assert process.wait(20) == 1 and (on_panel(display) == black).all()


def backdrops(display):
    def holds_black(process):
        with contextlib.suppress(psutil.Error):
            return "holoserve.server.displays.backdrop" in process.cmdline() and process.environ()["DISPLAY"] == display

    return list(filter(holds_black, psutil.process_iter()))


def test_one_server_has_the_screen_and_leaves_it_black_if_it_dies(tmp_path):
    slm = 'channel = "green"\nsignal_width = 640\nsignal_height = 480\nleft = 5\ntop = 1'
    rig = write_rig(tmp_path, (1, 470, 630), slm=slm)
    arguments, levels = ["--rig", rig, "--display", "slm", "--screen"], random_levels((1, 470, 630))

    def watch_for_a_gap(taken_over):
        while not taken_over.wait(0.05):
            shown = on_panel(display)
            assert (shown == black).all() or (shown == first_black).all()

    with own_desk(tmp_path) as display, ThreadPoolExecutor() as pool:
        with serve_forked(*arguments, 1, display=display) as (address, process), Client(address) as client:
            first_black = client.snapshot("signal")
            client.configure(calibration={"panel": "ideal"})
            client.blank()
            black = client.snapshot("signal")
            assert (black != first_black).any()
            client.show_levels(levels)
            shown = client.snapshot("signal")
            second = run_forked("serve", "--bind", ANY_PORT, *arguments, "dummy1", display=f"unix{display}.0")
            assert second.returncode == 1 and "Another holoserve is using the screen DUMMY1" in second.stderr
            with start("doctor", "--rig", rig, "--screen", "DUMMY1", display=display) as doctor:
                assert "FAULT  Window: Another holoserve" in next(line for line in doctor.stdout if "Window" in line)
            assert "Stop it" in run_forked("release", "--screen", 1, display=display).stderr
            assert (on_panel(display) == shown).all() and client.status()["screen_fault"] is None
            for one in [*psutil.Process(process.pid).children(recursive=True), process]:
                one.kill()
            process.stdout.read(), process.stderr.read()  # its pipes have closed
        eventually(lambda: (on_panel(display) == black).all())
        stays_on_top_and_awake(display, black)
        tool(display, "xdotool", "mousemove", 1000, 200)
        (first,) = backdrops(display)
        assert not cursor_is_visible(display) and not any("libtorch" in part.path for part in first.memory_maps())

        shutil.rmtree(tmp_path / "rig.toml.unsaved")  # so that the next server has another black
        watching = pool.submit(watch_for_a_gap, taken_over := threading.Event())
        with serve_forked(*arguments, 1, display=display) as (address, process), Client(address) as client:
            taken_over.set()
            watching.result()
            eventually(lambda: first not in backdrops(display))
            client.show_levels(levels)
            (second,) = backdrops(display)
            second.kill()
            eventually(lambda: set(backdrops(display)) - {second})
            os.killpg(process.pid, signal.SIGHUP)
            process.wait(20)
        eventually(lambda: (on_panel(display) == first_black).all())
        assert "now shows the desktop" in run_forked("release", "--screen", "DUMMY1", display=display).stdout
        assert (on_panel(display).T == DESKTOP).all()
        eventually(lambda: not backdrops(display))


@pytest.mark.parametrize(
    ("command", "screen", "words"),
    [
        ("serve", [], ["No screen is named", "DUMMY0", "DUMMY1"]),
        ("release", ["--screen", "PLUTO"], ["PLUTO", "DUMMY0", "DUMMY1"]),
        ("serve", ["--screen", "1"], ["640 x 480", "800 x 600"]),
    ],
)
def test_it_never_guesses_a_screen(tmp_path, desk, command, screen, words):
    rig = write_rig(tmp_path, (1, 600, 800), more=IDEAL)  # the primary's size
    options = ["--rig", rig, "--bind", ANY_PORT, "--display", "slm"] * (command == "serve")
    result = run_forked(command, *options, *screen, display=desk)
    assert result.returncode == 1 and all(word in result.stderr for word in words)


def test_screens_lists_them(desk):
    listed = run_forked("screens", display=desk).stdout.splitlines()
    assert listed == ["0  DUMMY0  800 x 600 at (0, 0)  primary", "1  DUMMY1  640 x 480 at (800, 0)"]


def test_with_no_screen_the_mock_says_what_to_do(tmp_path):
    need("Xvfb")  # elsewhere there is always a screen
    result = run_forked("serve", "--rig", write_rig(tmp_path, (1, 32, 32)), "--bind", "tcp://127.0.0.1:*")
    assert result.returncode == 1 and "--display none" in result.stderr and "Traceback" not in result.stderr


def test_a_cycle_of_masks_takes_turns_on_the_panel_until_the_next_frame(tmp_path):
    shape, picture, shown = (1, 96, 128), text(48, 64), set()
    cycle = make_pipeline(shape, "orap", cycle=3).encode("image", picture)

    def all_were_seen():
        (index,) = np.flatnonzero((cycle[:, 0] == framebuffer(display)[0]).all(axis=(1, 2)))
        shown.add(index)
        return len(shown) == 3

    with one_monitor(128, 96) as display, panel(tmp_path, shape, 0, display) as (client, process):
        client.configure(encoder={"name": "orap", "cycle": 3})
        client.show_image(picture)
        eventually(all_were_seen)
        assert (cycle == client.snapshot()).all(axis=(1, 2, 3)).any()
        client.show_levels(random_levels(shape))
        assert all((framebuffer(display) == random_levels(shape)).all() for _ in range(10))
        assert client.status()["frames"]["presented"] == 2
        process.kill()
        assert backdrops(display)
    eventually(lambda: not backdrops(display))  # it ends with its X server
