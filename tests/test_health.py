"""What the server says of itself: its status in words, and its log."""

import json
import logging
import re
import sys
import threading
import time

import numpy as np
from helpers import ask, dealer, eventually, pipeline_of, refused, run, serving
from PIL import Image

from holoserve.calibration.bench import Bench
from holoserve.cli.main import main
from holoserve.cli.server_log import server_log
from holoserve.clients import Client

LEVELS = np.zeros((3, 120, 200), np.uint8)


def test_a_terminal_tells_a_still_frame_from_a_dead_feed(address, client, capsys, monkeypatch):
    def lines(*options):
        with monkeypatch.context() as patch:
            patch.setattr(sys.stdout, "isatty", lambda: True)
            assert main(["status", "--connect", address, *options]) == 0
        return capsys.readouterr().out

    assert "no frame has come yet" in lines() and re.search("Last error +None", lines())
    client.show_levels(LEVELS)
    assert "A still frame: levels, 0 s ago" in lines()
    with Client(address, name="camera\x1b[2J\nfeed") as feed:
        for _ in range(6):
            feed.show_levels(LEVELS)
        assert re.search(r"[1-9][\d.]* frames/s.* from camera\?\[2J\?feed \(pid \d+ on [^,]*\n", lines())
    monkeypatch.setattr("holoserve.cli.health.STALLED_S", 0)
    eventually(lambda: re.search("The stream has stopped.*feed.*which has left", lines()))
    client.configure(steering={"x_deg": 0.1})
    client.stop()
    with refused("stopped"):
        client.show_levels(LEVELS)
    said = lines()
    assert len(said.splitlines()) <= 10
    for words in ("STOPPED", "UNSAVED", "8 shown, 0 dropped, 0 failed, 1 refused", "0 s ago, stopped: The panel"):
        assert words in said
    assert json.loads(lines("--json"))["stopped"] and json.loads(run("status", "--connect", address).stdout)["stopped"]


def test_a_frame_that_fails_with_nobody_waiting_is_the_last_error(client, pipeline):
    pipeline.render = lambda *_: 1 / 0
    client.show_levels(LEVELS, wait="accepted")
    assert "ZeroDivisionError" in eventually(lambda: client.status()["last_error"])["message"]
    with refused("failed"):
        client.show_levels(LEVELS)
    assert (client.status()["frames"]["failed"], client.status()["refused"]) == (2, 0)


def test_the_log_has_clients_settings_and_errors_with_their_times(pipeline, caplog):
    caplog.set_level(logging.INFO, "holoserve")
    with server_log(), serving(pipeline) as address:
        with Client(address, name="monitor") as monitor, Client(address, name="aligner %s") as client:
            client.configure(steering={"x_deg": 0.25})
            client.stop()
            for _ in range(20):
                with refused("stopped"):
                    client.show_levels(LEVELS)
                monitor.status()
        with dealer(address) as raw:
            ask(raw, {"v": 1, "op": "resume"})
        eventually(lambda: caplog.text.count("has left") == 3)
    assert all(re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", line) for line in caplog.messages)
    for words in (r"aligner %s \(pid .* has connected", "set steering.x_deg=0.25", r"client \d+ resumed"):
        assert re.search(words, caplog.text)
    assert caplog.text.count("Error stopped for aligner") == 1 and "monitor" not in caplog.text


def test_a_log_that_nobody_reads_holds_up_no_request(pipeline, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "holoserve")
    monkeypatch.setattr("holoserve.cli.server_log.MOST_WAITING", 3)
    monkeypatch.setattr(caplog.handler, "emit", lambda record: reading.wait(30))
    reading = threading.Event()
    with server_log(), serving(pipeline) as address, Client(address, timeout_s=5) as client:
        try:
            assert all(client.stop().state == "presented" for _ in range(10))
        finally:
            reading.set()


def test_capture_is_srgb_unless_linear_values_are_asked_for(tmp_path):
    pipeline = pipeline_of((1, 64, 96), slm={"settle_ms": 0})
    with serving(pipeline, bench=Bench((64, 96), [520], 256, 0)) as address, Client(address) as client:
        client.show_image(np.tile(np.linspace(0, 1, 96), (64, 1)))
        time.sleep(0.1)  # the bench's own lag
        for name, options in [("seen.png", []), ("linear.png", ["--linear"])]:
            words = ["capture", "--camera", "simulated:image", "-o", tmp_path / name, "--connect", address, *options]
            assert run(*words).returncode == 0
    seen, linear = (np.asarray(Image.open(tmp_path / name)) for name in ("seen.png", "linear.png"))
    assert (seen.dtype, linear.dtype, seen.max()) == (np.uint8, np.uint16, 255) and linear.max() < 0.98 * 65535
    share = linear / np.sort(linear, axis=None)[-2]
    lit = share > 0.1
    assert np.abs(seen[lit] / 255 - share[lit] ** (1 / 2.2)).mean() < 0.03 < np.abs(seen[lit] / 255 - share[lit]).mean()
