"""The C++, MATLAB and slmsuite clients, and the rendering app, each against a real server."""

import shlex
import socket
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
from helpers import ROOT, code_blocks, environment, pipeline_of, refused, run, serving
from physics import far_intensity, field_of, light_of, psnr, random_levels, scene, seen
from PIL import Image
from xservers import need, one_monitor

from holoserve.clients import Client
from holoserve.protocol.keys import ServerKey
from holoserve.server.network.access import Access

SHAPE = (3, 640, 640)  # square, so that a transpose raises no error, and over one part
SPOT_OPTIONS = {"power": [1, 2, 1], "focus_dioptres": [0, 0, 1.5], "laser": 1, "pattern": {"name": "vortex"}}
INPUTS = {
    "field": (field_of(scene(640, 640)), {"full_scale": 0.9}),
    "image": (scene(33, 21), {"depth_mm": np.add.outer(np.arange(33) // 11, np.arange(21) // 7 * 3).astype("f4")}),
    "phase": (random_levels(SHAPE, 1) * np.float32(0.1), {}),
    "spots": (np.array([[0.3, -0.1], [0.2, 0.4], [-0.5, 0]]), SPOT_OPTIONS),
    "levels": (random_levels(SHAPE), {}),
}


@pytest.fixture
def served():
    """With a port of our own that never answers."""
    with serving(pipeline := pipeline_of(SHAPE)) as address, socket.create_server(("127.0.0.1", 0)) as silent:
        expected = {kind: pipeline.encode(kind, array, **options) for kind, (array, options) in INPUTS.items()}
        yield address, f"tcp://127.0.0.1:{silent.getsockname()[1]}", expected


def output_of(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=200, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_cpp_header_and_its_example(served, tmp_path):
    need("g++")
    address, silent, expected = served
    for name, array in [
        *((kind, array) for kind, (array, _) in INPUTS.items()),
        ("depth", INPUTS["image"][1]["depth_mm"]),
    ]:
        array.tofile(tmp_path / f"{name}.in")
    strict = ["g++", "-std=c++17", "-Wall", "-Wextra", "-Werror", "-I", ROOT / "clients/cpp"]
    output_of(*strict, ROOT / "tests/client_checks.cpp", "-lzmq", "-o", tmp_path / "checks")
    keys = ROOT / "tests/released/3"
    with (
        serving(pipeline_of((1, 16, 16)), access=Access(ServerKey.read(keys / "server.key"))) as keyed,
        serving(pipeline_of((3, 16, 16))) as mapped,
        Client(mapped) as client,
    ):
        client.configure(calibration={"wavefront": [np.zeros((16, 16))] * 3}, steering={"x_deg": 0.3})
        said = output_of(tmp_path / "checks", address, silent, keyed, keys / "client.key", mapped, cwd=tmp_path)
        assert not client.snapshot().any()
    state, error, *others = said.splitlines()
    assert [state, *others] == ["settled", "even", "5", "presented", "stopped", "presented", "timeout"]
    assert error.startswith("wrong_shape: The field has")
    for kind, levels in expected.items():
        assert (np.fromfile(tmp_path / f"{kind}.out", np.uint8).reshape(SHAPE) == levels).all(), kind
    (tmp_path / "clients").symlink_to(ROOT / "clients")
    (build,) = (block for block in code_blocks("docs/clients.md", "sh") if block.startswith("g++"))
    assert output_of("sh", "-c", build.replace("tcp://127.0.0.1:5555", address), cwd=tmp_path).count("presented") == 10
    with Client(address) as client:
        red = seen(client.snapshot(), 14)[0]
    assert red[228, 293] > 0.9 and red[412, 293] < 0.3  # the disc ends above the centre


def test_the_matlab_client_in_octave(served, tmp_path):
    need("octave-cli")
    address, silent, expected = served
    arrays = {
        kind: array if kind in ("image", "spots") else np.moveaxis(array, 0, -1) for kind, (array, _) in INPUTS.items()
    }
    scipy.io.savemat(tmp_path / "in.mat", arrays | INPUTS["image"][1])
    (example,) = code_blocks("docs/clients.md", "matlab")
    (tmp_path / "checks.m").write_text(f"""
        pkg load instrument-control
        {example.replace("tcp://127.0.0.1:5555", address).replace("clients/matlab", str(ROOT / "clients/matlab"))}
        in = load('in.mat');
        slm = holoserve.Client('{address}');
        disp(slm.show_field(double(in.field), 'full_scale', 0.9, 'wait', 'settled').state); out.field = slm.snapshot();
        slm.show_image(in.image, 'depth_mm', in.depth_mm); out.image = slm.snapshot();
        slm.show_phase(in.phase); out.phase = slm.snapshot();
        shown = slm.show_spots(in.spots, 'power', [1 2 1], 'focus_dioptres', [0; 0; 1.5], 'laser', 1, ...
            'pattern', struct('name', 'vortex'));
        out.spots = slm.snapshot(); disp(shown.spread < 0.01 && slm.show_spots([0.1 0.2], 'laser', 0).efficiency > 0.9);
        try, slm.show_spots(in.spots, 'power', [1 2]); catch cause, disp(cause.identifier); end
        try, slm.show_field(in.field(2:end, :, :)); catch cause, disp(cause.identifier); end
        try, slm.show_field(in.field, 'full_scale', NaN); catch cause, disp(cause.identifier); end
        slm.stop(); try, slm.show_levels(in.levels); catch cause, disp(cause.identifier); end; slm.resume();
        slm.show_levels(in.levels); out.levels = slm.snapshot();
        slm.configure('encoder', struct('refine', 2)); disp(slm.status().rig.encoder.refine);
        try, other = holoserve.Client('{silent}', 0.3); other.blank(); catch cause, disp(cause.identifier); end
        save('-v7', 'out.mat', '-struct', 'out'); field = in.field; save('-v7', 'field.mat', 'field');
    """)
    lines = output_of("octave-cli", "--norc", "checks.m", cwd=tmp_path).split()
    errors = [f"holoserve:{code}" for code in ("wrong_shape", "wrong_shape", "not_finite", "stopped")]
    assert lines == ["presented", "settled", "1", *errors, "2", "holoserve:timeout"]
    for kind, levels in expected.items():
        assert (np.moveaxis(scipy.io.loadmat(tmp_path / "out.mat")[kind], -1, 0) == levels).all(), kind
    with Client(address) as client:  # and a file that Octave itself wrote
        client.configure(encoder={"refine": 0})
        run("send", tmp_path / "field.mat", "--full-scale", 0.9, "--connect", address)
        assert (client.snapshot() == expected["field"]).all()


def test_slmsuites_hologram_lands_where_it_says_through_the_servers_calibration():
    algorithms = pytest.importorskip("slmsuite.holography.algorithms")
    from slmsuite.holography.toolbox import phase

    from holoserve.clients.slmsuite import Holoserve

    pipeline = pipeline_of((3, 96, 128), slm={"settle_ms": 1}, calibration={"lut": [{"max_phase_pi": 3}] * 3})
    with serving(pipeline.reconfigured({"steering": {"x_deg": 0.4}})) as address, Client(address) as client:
        with refused("bad_request", "laser="):
            Holoserve(address)
        slm, target = Holoserve(address, laser=1), np.zeros((96, 128), np.float32)
        assert (slm.shape, slm.wav_um, tuple(slm.pitch_um)) == ((96, 128), 0.52, (8, 8))
        target[30, 90], target[70, 75], target[55, 20] = 1, 1, 1
        hologram = algorithms.Hologram(target, slm_shape=slm.shape)
        hologram.optimize("WGS-Leonardo", maxiter=20, verbose=False)
        slm.set_phase(hologram.get_phase())
        levels = client.snapshot() * (384 / 255)
        assert far_intensity(levels)[1][target > 0].min() > 0.25 and far_intensity(levels)[[0, 2], 0, 0].min() > 0.99
        assert abs(np.mean(light_of(levels[1]) * np.exp(-1j * hologram.get_phase()))) > 0.999
        slm.set_phase(phase.blaze(slm, (0.008125, 0)))  # radians: a period of 8 pixels
        assert far_intensity(client.snapshot() * (384 / 255))[1, 48, 64 + 16] > 0.99
        slm.close()


def test_the_rendering_app_streams_its_buffers_or_its_own_field_and_the_focus_moves(tmp_path):
    def sharpest_mm(light, part):
        return max(light, key=lambda mm: np.sum(np.diff(light[mm][part]) ** 4))

    (command,) = (
        line
        for block in code_blocks("docs/renderer.md", "sh")
        for line in block.splitlines()
        if line.endswith("renderer")
    )
    lights = []
    with (
        one_monitor(800, 600) as display,
        serving(pipeline_of((3, 270, 480), "shuffleresnet")) as address,
        Client(address) as client,
    ):
        app = [sys.executable, *shlex.split(command)[1:], "--connect", address, "--frames"]
        for options in ([], ["--field"]):
            output_of(*app, 1, *options, env=environment(display))
            lights.append({mm: seen(client.snapshot(), mm) for mm in range(2, 18)})
            ball, ring, cone = np.s_[0, 140:200, 100:160], np.s_[1, 40:60, 225:275], np.s_[2, 90:145, 340:375]
            assert sharpest_mm(lights[-1], ball) > sharpest_mm(lights[-1], ring) + 2 > sharpest_mm(lights[-1], cone) + 3
            assert lights[-1][9][0, 140:200, 100:160].mean() > 3 * lights[-1][9][2, 140:200, 100:160].mean()
        assert psnr(lights[0][9], lights[1][9]) > 30
        first = client.snapshot()
        output_of(*app, 5, env=environment(display))
        assert psnr(seen(client.snapshot(), 9), seen(first, 9)) < 30  # the camera orbits
        output_of(sys.executable, ROOT / "scripts/make_animation.py", tmp_path / "out.gif", env=environment(display))
    with Image.open(tmp_path / "out.gif") as made, Image.open(ROOT / "docs/images/refocus.gif") as shipped:
        assert (made.size, made.n_frames) == (shipped.size, shipped.n_frames)
