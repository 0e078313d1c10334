import json

import numpy as np
import torch
from helpers import run, write_rig
from xservers import one_monitor

from holoserve.cli.benchmark.streams import missed_refreshes
from holoserve.models import mask_files
from holoserve.optics.far_field import paper_support


def test_bench_times_each_route_and_the_screen(tmp_path, monkeypatch):
    monkeypatch.setenv("HOLOSERVE_CACHE", str(tmp_path))
    monkeypatch.setattr(mask_files, "optimise_mask", lambda support, seed: 7 * torch.rand(support.shape))
    mask_files.cached_mask(paper_support((2160, 3840)), 0)  # optimising it would take a minute
    arguments = ["--rig", write_rig(tmp_path, (3, 120, 200)), "--seconds", 0.05, "--json", tmp_path / "out.json"]
    with one_monitor(200, 120) as display:
        result = run("bench", "--backend", "cpu", "--screen", 0, *arguments, display=display)
    assert result.returncode == 0, result.stderr
    figures = json.loads((tmp_path / "out.json").read_text())
    assert {row["case"].split(", ")[2] for row in figures["streams"]} == {"shared_memory", "in_place", "socket"}
    assert all(0 < row["p50_ms"] <= row["p99_ms"] and row["case"] in result.stdout for row in figures["on_device"])
    assert figures["screen"][0]["missed_refreshes"] == "no vsync seen"


def test_missed_refreshes_are_counted_through_jitter():
    refreshes = np.delete(np.arange(300), [40, 41, 200])
    moments = (refreshes + np.random.default_rng(0).uniform(0, 0.4, len(refreshes))) / 60
    assert missed_refreshes(moments.tolist(), 60) == 3
