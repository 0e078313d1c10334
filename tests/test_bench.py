import contextlib
import io
import json
import re

import numpy as np
import pytest
from helpers import ROOT, write_rig
from xservers import need, one_monitor

from holoserve.cli.benchmark.payloads import on_panel, rig_of
from holoserve.cli.benchmark.timing import missed_refreshes
from holoserve.cli.main import main
from holoserve.cli.parser.bench import BENCH_CHOICES, TABLES
from holoserve.pipeline import Pipeline


@pytest.fixture(autouse=True)
def one_frame_each(monkeypatch):
    monkeypatch.setattr("holoserve.cli.benchmark.timing.LEAST_FRAMES", 1)


def bench(tmp_path, *arguments):
    options = ["--backend", "cpu", "--seconds", 0.01, "--json", tmp_path / "out.json"]
    with contextlib.redirect_stdout(io.StringIO()) as said:
        assert main(["bench", *map(str, [*options, *arguments])]) == 0
    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    for row in rows:
        assert f"| {row['encoder']} | {row['payload']} | {row['route']} | {row['frames']} |" in said.getvalue()
        assert row["fps"] > 0 and 100 < row["peak_mb"] < 3000
        assert all(0 < stage["p50"] <= stage["p99"] for stage in row["timing_ms"].values())
    return rows


def test_bench_times_each_payload_on_each_route(tmp_path):
    need("Xvfb")
    rows = bench(tmp_path, "--size", "200x120", "--colour", "rgb", "--encoder", "dpm", "--panel", "ideal")
    cases = {(row["payload"], row["route"]): row for row in rows}
    expected = {(payload, route) for payload in BENCH_CHOICES["payload"] for route in BENCH_CHOICES["route"]}
    assert set(cases) == {case for case in expected if case[1] != "eager" and case != ("rgb-d", "in-place")}
    transports = [cases["field", route]["transport"] for route in ("shared-memory", "in-place", "tcp")]
    assert transports == ["shared_memory", "in_place", "socket"]
    assert set(cases["rgb-d", "command"]["timing_ms"]) == {
        "send",
        "check",
        "queue",
        "prepare",
        "encode",
        "display",
        "total",
    }


def test_bench_takes_a_rig_and_a_screen(tmp_path, monkeypatch):
    arguments = ["--rig", write_rig(tmp_path, (1, 120, 200)), "--screen", 0, "--route", "window", "--encoder", "orap"]
    with one_monitor(200, 120) as display:
        monkeypatch.setenv("DISPLAY", display)
        rows = bench(tmp_path, *arguments, "--payload", "field", "rgb-d")
    assert [(row["colour"], row["payload"], row["missed_refreshes"]) for row in rows] == [("mono", "field", None)]


def test_missed_refreshes_are_counted_through_jitter():
    refreshes = np.delete(np.arange(300), [40, 41, 200])
    moments = (refreshes + np.random.default_rng(0).uniform(0, 0.4, len(refreshes))) / 60
    assert missed_refreshes(moments.tolist(), 60) == 3


def test_the_calibrated_panel_is_measured_and_flipped():
    with on_panel(rig_of(64, 48), "calibrated") as rig:
        assert [laser["panel"] for laser in Pipeline(rig, "cpu").laser_descriptions] == ["measured"] * 3
    assert rig.slm.flip_x and rig.slm.flip_y


def test_a_table_replaces_only_its_own_lines_and_one_that_fails_replaces_none(tmp_path, capsys):
    text = "µ\n<!-- table: library -->\nold\n<!-- end -->\n<!-- table: fields -->\nold\n<!-- end -->\n"
    (page := tmp_path / "page.md").write_text(text, "utf-8")
    words = ["bench", "--size", "64x48", "--seconds", "0.001", "--write", str(tmp_path), "--photos", str(tmp_path)]
    assert main([*words, "--table", "depth"]) == 1 and "<!-- table: depth -->" in capsys.readouterr().err
    assert main([*words, "--table", "library", "--encoder", "dpm"]) == 1 and "--encoder" in capsys.readouterr().err
    assert (
        main([*words, "--table", "fields", "library"]) == 1 and "above: fields." in capsys.readouterr().err
    )  # no photos
    before, after = text.split("old\n", 1)
    written = page.read_text("utf-8")
    assert written.startswith(before + "| Ideal / calibrated, ms | RGB 64 x 48 |") and written.endswith(after)
    assert len(re.findall(r"^\| [a-z, -]+( \| [0-9.]+ / [0-9.]+){2} \|$", written, re.MULTILINE)) == 10
    assert "`holoserve bench --table library --size 64x48 --seconds 0.001`" in written


def test_the_manual_has_one_place_for_each_table():
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    assert sorted(re.findall(r"<!-- table: (\S+) -->\n[^<]*<!-- end -->", pages)) == sorted(TABLES)
