"""The guide's own commands, on the simulated bench."""

import json
import shlex
import sys

import numpy as np
import pytest
from helpers import code_blocks, refused, run, serve_command
from physics import amplitude_of, scene
from PIL import Image
from real_light import bench_for, leak, shown_score

from holoserve.clients import Client
from holoserve.pipeline import Pipeline, load_rig
from holoserve.server.settings import Settings

GUIDE = "docs/first-light.md"
# Most of a measurement is waiting for the panel, so this one is three times as quick as the usual bench's.
QUICK_PANEL = """
from holoserve.calibration import bench
from holoserve.cli.main import main
bench.LATENCY_S, bench.RELAXATION_S = ([one / 3 for one in pair] for pair in (bench.LATENCY_S, bench.RELAXATION_S))
raise SystemExit(main())
"""


def commands(language):
    return [shlex.split(line)[1:] for block in code_blocks(GUIDE, language) for line in block.splitlines()]


@pytest.mark.timeout(500)
def test_the_guide_ends_in_a_corrected_hologram(tmp_path, monkeypatch):
    monkeypatch.setattr("holoserve.calibration.procedures.model.procedure.STEPS", 300)  # test_model.py takes them all
    monkeypatch.setattr("holoserve.calibration.procedures.settling.FIRST_WAIT_S", 0.4 / 3)
    rig = tmp_path / "rehearsal.toml"
    rig.write_text(code_blocks(GUIDE, "toml")[0] + "width = 192\nheight = 128\n")
    (_, *serve), *steps = commands("sh")
    after_wavefront = [step[:2] for step in steps].index(["calibrate", "wavefront"]) + 1
    others = [["calibrate", name, "--camera", "simulated"] for name in ("mapping", "crosstalk")]
    steps[after_wavefront:after_wavefront] = others
    Image.fromarray(photo := scene(128, 192)).save(tmp_path / "photo.png")

    def do(*arguments):
        result = run(*arguments, "--connect", address, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result

    assert rig.name in serve and not any(rig.name in words for words in commands("console"))
    serve = [rig if word == rig.name else word for word in serve]
    quick = [sys.executable, "-c", QUICK_PANEL]
    with serve_command(*serve, "--display", "none", command=quick) as (address, process), Client(address) as client:
        process.stdout.readline()
        assert process.stdout.readline() == "The panel is typical at 520 nm.\n"
        results = [do(*step) for step in steps]
        for measured in (one for one in results if one.args[0] == "calibrate"):
            assert " frames" in measured.stderr and measured.stdout.splitlines()[-1].startswith("PASSED."), measured
        assert not client.status()["held"]
        levels = client.snapshot()
    records = [json.loads(path.read_text()) for path in tmp_path.glob("*-520nm-*.json")]
    assert len(records) == len(list(tmp_path.glob("*-520nm-*.png"))) == 6
    assert all(record["version"] == 2 and "simulated" in record["conditions"]["camera"] for record in records)
    restarted = Pipeline(load_rig(rig))
    with refused("bad_calibration", "crosstalk_rms_px, lut, mapping, model, settle_ms, zernike", "simulated bench"):
        Settings(restarted, None, real_screen=True)
    bench = bench_for(restarted.rig, 0)
    assert (restarted.encode("image", photo) == levels).all()
    assert 1e3 * (bench.latency_s + 4 * bench.relaxation_s) / 3 < restarted.rig.slm.settle_ms < 150
    assert shown_score(bench, restarted, photo[..., 1])[0] > 35 and leak(bench, restarted) < 0.005
    letter = amplitude_of(np.asarray(Image.open(tmp_path / "f.png"))) ** 2  # it covers a tenth of the panel
    assert 0.06 < np.mean(letter > letter.max() / 3) < 0.1 and np.median(letter) < 0.05 * letter.max()
