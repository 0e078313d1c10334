"""The guide's own commands, on the simulated bench."""

import json
import shlex

import numpy as np
import pytest
from helpers import code_blocks, idle_levels, run, serve_command
from PIL import Image

from holoserve.calibration.bench import Bench
from holoserve.calibration.bench_camera import DARK_LEVEL
from holoserve.clients import Client
from holoserve.pipeline import Pipeline, load_rig

GUIDE = "docs/first-light.md"


def commands(language):
    return [shlex.split(line)[1:] for block in code_blocks(GUIDE, language) for line in block.splitlines()]


@pytest.mark.timeout(500)
def test_the_guide_ends_in_a_corrected_hologram(tmp_path):
    rig = tmp_path / "bench.toml"
    rig.write_text(code_blocks(GUIDE, "toml")[0] + "width = 384\nheight = 256\n")
    (_, *serve), *steps = commands("sh")

    def do(*arguments):
        result = run(*arguments, "--connect", address, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result

    def black_level():
        """Beside the F, as a share of its stem."""
        light = np.asarray(Image.open(tmp_path / "f.png")) / 257 - DARK_LEVEL
        return light[165:210, 190:260].mean() / light[60:200, 148:164].mean()

    serve = [rig if word == rig.name else word for word in serve]
    with serve_command(*serve, "--display", "none") as (address, _), Client(address) as client:
        do("pattern", "f")
        do(*steps[-2])
        uncorrected = black_level()
        for step in steps:
            assert " frames" in do(*step).stderr or step[0] != "calibrate"
        assert black_level() < min(0.005, uncorrected / 4) and not client.status()["held"]
        levels = client.snapshot()
    records = [json.loads(path.read_text()) for path in tmp_path.glob("*-520nm-*.json")]
    assert len(records) == len(list(tmp_path.glob("*-520nm-*.png"))) == 5
    assert all(record["version"] == 1 and record["conditions"]["camera"] == "simulated" for record in records)
    restarted, bench = Pipeline(load_rig(rig).merged(idle={"name": "f"})), Bench((256, 384), [520], 256, 0)
    assert (idle_levels(restarted) == levels).all()
    assert 1e3 * (bench.latency_s + 4 * bench.relaxation_s) < restarted.rig.slm.settle_ms < 150
