"""Make the manual's pictures with the product and its simulated bench. It takes some minutes.

usage: python scripts/make_pictures.py [NAME ...] [--models FOLDER] [-o FOLDER]
"""

import argparse
import io
import math
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from PIL import Image

from holoserve.calibration.bench import Bench
from holoserve.calibration.cameras.simulated import SimulatedCamera
from holoserve.calibration.measured_panel import MeasuredPanel
from holoserve.calibration.procedures.response import measure_response
from holoserve.calibration.procedures.settling import measure_settling
from holoserve.calibration.procedures.wavefront import measure_wavefront
from holoserve.calibration.response import response_from_rows
from holoserve.cli.benchmark.rehearsal import bench_for, setup_on, told_models
from holoserve.cli.calibration.plots import PLOTS
from holoserve.cli.calibration.verdicts import verdict
from holoserve.clients.demo_scene import DemoScene
from holoserve.optics.crosstalk import Crosstalk
from holoserve.optics.patterns import letter_f
from holoserve.optics.pictures import linear_to_picture
from holoserve.optics.propagation import propagate
from holoserve.pipeline import Pipeline, Rig
from holoserve.pipeline.modelling import measure_laser

WIDTH, HEIGHT = 384, 256
COLOUR = Rig().merged(slm={"width": WIDTH, "height": HEIGHT}, optics={"iris": 0.6}).in_real_light()
GREEN = COLOUR.merged(slm={"wavelengths_nm": [520]})  # the tutorial's rehearsal
SCENE = DemoScene(WIDTH, HEIGHT).frame(0.9)[0]


def save(figure: Figure, path: Path) -> None:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=100)
    picture = Image.open(buffer).convert("RGB")
    if path.suffix == ".png":
        picture.quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
    else:
        picture.save(path, quality=85, subsampling=0, optimize=True)


def gallery(pictures: dict[str, np.ndarray], columns: int, cell: tuple[float, float] = (3.9, 2.9)) -> Figure:
    rows = math.ceil(len(pictures) / columns)
    figure = Figure((cell[0] * columns, cell[1] * rows), layout="constrained")
    for place, (title, picture) in enumerate(pictures.items(), start=1):
        axes = figure.add_subplot(rows, columns, place, title=title)
        axes.imshow(picture.squeeze(), "gray", vmin=0, vmax=255)
        axes.set_axis_off()
    return figure


def light_on(bench: Bench, pipeline: Pipeline) -> np.ndarray:
    """What the bench's faulty panel makes of the scene, in colour."""
    pairs = zip(bench.seen_along(pipeline.rig.beams), pipeline.encode("image", SCENE), strict=True)
    intensity = torch.stack([propagate(panel.light_of(plane), panel.beam, 10) for panel, plane in pairs]).abs().square()
    return linear_to_picture(intensity * (0.8 / intensity.quantile(0.995)))


def captured(bench: Bench, pipeline: Pipeline, picture: np.ndarray, iris: float = GREEN.iris) -> np.ndarray:
    """As `holoserve capture` saves it, from the camera behind an iris of this size."""
    setup = setup_on(bench, replace(GREEN.beams[0], iris=iris), 0, "image")
    setup.show(pipeline.encode("image", picture)[0], True)
    frame = torch.from_numpy(setup.expose())
    return linear_to_picture(frame[None] / frame.max())


def with_tables(bench: Bench, rig: Rig) -> Pipeline:
    """As if the vendor's table were exact."""
    tables = [{"rows": list(enumerate(panel.response.tolist()))} for panel in bench.panels]
    return Pipeline(rig.merged(calibration={"lut": tables}), "cpu")


def before_and_after(options: argparse.Namespace) -> None:
    bench = bench_for(COLOUR, 0)
    before, paths = with_tables(bench, COLOUR), [options.models / f"colour-{laser}.npz" for laser in range(3)]
    for laser, path in enumerate(paths):
        if not path.exists():
            setup = setup_on(bench, COLOUR.beams[laser], laser, "image")
            measure_laser(setup, before.rig, before.calibrations, laser, 10)[1].write(path)
    after = before.reconfigured({"calibration": {"model": [MeasuredPanel.read(path).entries() for path in paths]}})
    pictures = {"Simulated light, with a response table alone": before, "The same panel, after calibrate model": after}
    figure = gallery({title: light_on(bench, one) for title, one in pictures.items()}, 2)
    save(figure, options.output / "before-and-after.jpg")


def save_plot(procedure: str, measurement, path: Path) -> None:
    """The plot that the command writes, under another title."""
    figure, outcome = Figure((10, 3.6), layout="constrained"), verdict(procedure, measurement.results).split(".")[0]
    figure.suptitle(f"holoserve calibrate {procedure}, on the simulated bench: {outcome}")
    PLOTS[procedure](figure, measurement.results | measurement.readings)
    save(figure, path)


def settling(options: argparse.Namespace) -> None:
    """This runs in real time, so make it on a quiet machine."""
    bench, beam = bench_for(GREEN, 0), GREEN.beams[0]

    def show(levels: np.ndarray, settled: bool) -> None:
        bench.show(levels[None])
        time.sleep(0.1 * settled)

    def capture(exposure: float, plane: str) -> np.ndarray:
        return bench.capture(bench.moment(time.perf_counter()), 0, beam, exposure, plane)

    setup = replace(setup_on(bench, beam), show=show, camera=SimulatedCamera(capture))
    save_plot("settling", measure_settling(setup), options.output / "settling.png")


def focal_plane(options: argparse.Namespace) -> None:
    setup = setup_on(bench_for(GREEN, 0), GREEN.beams[0])
    setup.show(setup.tiled(np.repeat([0, 100], 8)), True)
    frame = torch.from_numpy(setup.expose())
    stripes = {"Stripes in the focal plane (simulated)": linear_to_picture(frame[None, 80:-80] / frame.max())}
    save(gallery(stripes, 1, (5, 2)), options.output / "stripes.jpg")
    response = measure_response(setup)
    save_plot("response", response, options.output / "response.png")
    setup.response = response_from_rows(response.results["rows"], GREEN.level_count)
    save_plot("wavefront", measure_wavefront(setup), options.output / "wavefront.png")


def short_stroke(options: argparse.Namespace) -> None:
    bench = bench_for(GREEN, 0)
    bench.panels[0] = replace(bench.panels[0], response=0.65 * bench.panels[0].response)
    measurement = measure_response(setup_on(bench, GREEN.beams[0]))
    save_plot("response", measurement, options.output / "short-stroke.png")


def model(options: argparse.Namespace) -> None:
    bench = bench_for(GREEN, 0)
    before = with_tables(bench, GREEN)
    setup = setup_on(bench, GREEN.beams[0], 0, "image")
    measurement, measured = measure_laser(setup, before.rig, before.calibrations, 0, 10)
    save_plot("model", measurement, options.output / "model.jpg")
    mirrored = before.reconfigured({"calibration": {"model": [measured.entries()]}})
    before, after = (one.reconfigured({"slm": {"flip_x": True}}) for one in (before, mirrored))
    letter, moved = letter_f(GREEN.panel).numpy(), bench_for(GREEN, 0)
    moved.image_camera.distance_mm = 35
    pictures = {
        "Good (all six are simulated)": captured(bench, after, letter),
        "Mirrored": captured(bench, mirrored, letter),
        "Out of focus": captured(moved, after, letter),
        "The iris is wider than was measured": captured(bench, after, letter, iris=1.05),
        "No model": captured(bench, before, letter),
        "No model, and an ideal panel assumed": captured(
            bench, before.reconfigured({"calibration": {"panel": "ideal"}}), letter
        ),
    }
    save(gallery(pictures, 3, (3.4, 2.6)), options.output / "letter-f.jpg")
    pictures = {"The picture that was sent": SCENE, "What the simulated camera sees": captured(bench, after, SCENE)}
    save(gallery(pictures, 2), options.output / "photo.jpg")


def spectra(options: argparse.Namespace) -> None:
    bench = bench_for(GREEN, 0)
    steered = GREEN.merged(steering={"x_deg": 1.0, "y_deg": 1.0})
    figure = Figure((10, 4.1), layout="constrained")
    figure.suptitle("Simulated light in the plane of the iris, on a logarithmic scale")
    rigs = {
        "An ideal panel: checkerboard": GREEN.merged(calibration={"panel": "ideal"}),
        "A real panel: stripes": GREEN,
        "A real panel, steered: grating": steered,
    }
    for place, (title, rig) in enumerate(rigs.items(), start=1):
        pipeline, beam = Pipeline(rig, "cpu"), rig.beams[0]
        if rig.assumed_panel != "ideal":
            pipeline = pipeline.reconfigured({"calibration": {"model": told_models(bench, rig)}})
        light = pipeline.simulator.leaving(pipeline.encode("image", SCENE))[0][0]
        # The carrier's orders lie on the spectrum's edge, so repeat the spectrum to show them whole.
        power = torch.fft.fftshift(torch.fft.fft2(light, norm="ortho")).abs().square().tile(3, 3)
        power = torch.nn.functional.avg_pool2d(power[None], 3)[0]
        axes = figure.add_subplot(1, 3, place, title=title, xlabel="From the iris's centre, in Nyquist angles")
        axes.imshow(power.log10(), "inferno", vmin=-3, vmax=2, extent=(-3, 3, 3, -3))
        axes.add_patch(Circle((0, 0), beam.iris, fill=False, color="cyan"))
        axes.annotate("iris", (0, -beam.iris - 0.04), color="cyan", ha="center")
        axes.set(xlim=(-1.15, 1.15), ylim=(1.15, -1.15), xticks=(-1, 0, 1), yticks=(-1, 0, 1))
    save(figure, options.output / "spectra.jpg")


def encoders(options: argparse.Namespace) -> None:
    phases, lights = {}, {}
    for name in ("dpm", "shuffleresnet", "orap"):
        pipeline = Pipeline(COLOUR.merged(calibration={"panel": "ideal"}, encoder={"name": name}), "cpu")
        levels = pipeline.encode("image", SCENE)
        phases[f"{name}: a patch of green's levels"] = levels[1, 92:124, 168:216]
        lights[f"{name}: simulated light"] = pipeline.simulator(levels).picture()
    save(gallery(phases | lights, 3, (3.4, 2.55)), options.output / "encoders.jpg")


def crosstalk(options: argparse.Namespace) -> None:
    figure = Figure((8, 2.6), layout="constrained")
    axes = figure.add_subplot(xlabel="Pixel", ylabel="Phase / pi", title="A simulated blur of 0.3 pixel RMS")
    asked = torch.tensor([0, 0, 0, 1, 1, 1, 0, 1, 0, 1, 0, 1, 0, 0, 1, 1, 0, 0], dtype=torch.float32)
    made = Crosstalk.gaussian(0.3, 0.3).periodic(asked.expand(1, 4, -1))[0, 0]
    axes.stairs(asked, label="asked for", baseline=None)
    axes.plot((np.arange(len(made)) + 0.5) * len(asked) / len(made), made, label="made")
    axes.set_xticks(range(0, len(asked) + 1, 2))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    save(figure, options.output / "crosstalk.png")


MAKERS = {
    one.__name__: one
    for one in (before_and_after, settling, focal_plane, short_stroke, model, spectra, encoders, crosstalk)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", choices=MAKERS, help="default: all")
    parser.add_argument("--models", type=Path, help="a folder in which to keep the README's models for the next run")
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parents[1] / "docs/images")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        options.models = options.models or Path(scratch)
        for name in options.names or MAKERS:
            MAKERS[name](options)
