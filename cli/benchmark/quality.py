"""The tables of the light that the encoders give: on an ideal panel, and on the simulated bench."""

import logging
import os
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from torch import Tensor

from holoserve.calibration.bench import Bench
from holoserve.cli.benchmark.manual import Table, sized
from holoserve.cli.benchmark.processes import HOLOSERVE, output_of, take_peak_mb
from holoserve.cli.benchmark.rehearsal import bench_for, rehearse, setup_on
from holoserve.files import list_pictures, read_picture
from holoserve.models.double_phase import textbook_phase
from holoserve.optics import metrics
from holoserve.optics.beam import Shape, phasors
from holoserve.optics.levels import Levels
from holoserve.optics.pictures import linear_light, linear_to_srgb
from holoserve.optics.propagation import propagate
from holoserve.pipeline import Pipeline, Rig
from holoserve.pipeline.evaluation.comparison import PAPER_BRIGHTNESS, covering, field_for
from holoserve.pipeline.evaluation.scoring import field_scores
from holoserve.pipeline.modelling import measure_laser
from holoserve.pipeline.rig_file import rig_text

REFINEMENTS = (0, 3, 50)
SEEDS, MODELLED_SEEDS = range(2000, 2010), range(1000, 1003)
INSIDE = np.s_[32:-32, 32:-32]
RECOVERED = {
    "response_rad": "Response error, rad RMS",
    "strehl_before": "Strehl ratio before",
    "strehl_after": "Strehl ratio after",
    "mapping_px": "Worst mapping error, camera pixels",
    "crosstalk_px": "Crosstalk error, pixels",
}

log = logging.getLogger(__name__)


def amplitudes(folder: Path, shape: Shape) -> list[Tensor]:
    """Each picture in the folder as (3, H, W) amplitudes that fill `shape`."""
    lights = (linear_light(read_picture(path), 3).expand(3, -1, -1) for path in list_pictures(folder))
    return [covering(light, shape).sqrt() for light in lights]


def ideal_light(levels: Levels) -> Tensor:
    return phasors(torch.from_numpy(levels) * (2 * np.pi / 256))


def _text(shape: Shape) -> Tensor:
    image = Image.new("L", (768, 512))
    for line, words in enumerate(["The quick brown fox", "jumps over 13", "lazy dogs?"]):
        ImageDraw.Draw(image).text((70, 90 + 110 * line), words, 255, ImageFont.load_default(24 + 18 * line))
    return (torch.from_numpy(np.array(image.resize(shape[::-1]))) / 255).expand(3, -1, -1)


def encoders(options: Namespace) -> Table:
    with TemporaryDirectory() as folder:
        (rig := Path(folder, "rig.toml")).write_text(rig_text(sized(options, 768, 512)), "utf-8")
        said = output_of(*HOLOSERVE, "evaluate", options.photos, "--rig", rig, "-o", folder)
    rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in said.splitlines())
    return (row for row in rows if row and not row[0].startswith("-"))


def _fields(folder: Path, shape: Shape) -> Iterator[tuple[str, list[Tensor], float, dict[str, Any]]]:
    """A name, the targets, their distance in mm, and changes to the rig."""
    photos, random = amplitudes(folder, shape), torch.Generator().manual_seed(0)
    y, x = torch.arange(shape[0])[:, None] - shape[0] // 2, torch.arange(shape[1]) - shape[1] // 2
    points = (torch.rand(3, *shape, generator=random) < 5e-4).float()
    yield from ((f"Photos at {mm} mm", photos, mm, {}) for mm in (-60, -20, 0, 10, 60))
    for name, radians, distance_mm in [
        ("Photos, constant phase 2.5 rad", torch.tensor(2.5), 10),
        ("Photos, tilted 0.5 rad a pixel", 0.4 * x + 0.3 * y, 10),
        ("Photos on a lens", -7e-4 * (x**2 + y**2), 30),
        ("Photos on a diffuser", 2 * torch.pi * torch.rand(shape, generator=random), 10),
    ]:
        yield name, [photo * phasors(radians) for photo in photos], distance_mm, {}
    yield from ((f"Text on black at {mm} mm", [_text(shape)], mm, {}) for mm in (0, 10, -60))
    yield "Points on black", [points], 10, {}
    yield from ((f"Photos, {um} µm pitch", photos, 10, {"slm": {"pitch_um": um}}) for um in (3.74, 6.4, 9.2, 12.5))
    for width, height in ((1272, 1024), (333, 241)):
        size = {"slm": {"width": width, "height": height}}
        yield f"Photos, {width} x {height}", amplitudes(folder, (height, width)), 10, size
    for iris in (0.5, 0.7, 0.85, 1.0):
        one_laser = {"slm": {"wavelengths_nm": [520]}, "optics": {"iris": iris}}
        yield f"Photos, one laser, iris {iris}", [photo[1:2] for photo in photos], 10, one_laser


def fields(options: Namespace) -> Table:
    usual = sized(options, 768, 512, name="shuffleresnet")
    yield "Field", "Double phase, dB", *(f"Gain at refine {steps}" for steps in REFINEMENTS)
    for name, targets, distance_mm, changes in _fields(options.photos, usual.panel):
        rig, scores = usual.merged(**changes), []
        pipelines = [Pipeline(rig.merged(encoder={"refine": steps})) for steps in REFINEMENTS]
        for target in targets:
            bright = (field := field_for(target, rig.beams, distance_mm)) * PAPER_BRIGHTNESS**0.5
            holograms = [pipelines[0].encode("phase", textbook_phase(bright))]
            holograms += [pipeline.encode("field", bright, full_scale=1) for pipeline in pipelines]
            scores.append([field_scores(ideal_light(one), field, rig.beams)["field_psnr_db"] for one in holograms])
        baseline, *ours = np.mean(scores, axis=0)
        yield name, f"{baseline:.1f}", *(f"{score - baseline:+.1f}" for score in ours)


def recovery(options: Namespace) -> Table:
    yield "Score", "Least", "Median", "Most"
    scores = [rehearse(sized(options, 384, 256).panel, seed).scores for seed in SEEDS]
    for name, title in RECOVERED.items():
        yield title, *(f"{one:.3f}" for one in np.percentile([own[name] for own in scores], (0, 50, 100)))


def _with_model(bench: Bench, rig: Rig) -> Pipeline:
    """`calibrate model` as the only step."""
    pipeline = Pipeline(rig, "cpu")
    measurement, model = measure_laser(setup_on(bench, rig.beams[0], 0, "image"), rig, pipeline.calibrations, 0, 10)
    log.info(measurement.summary)
    return pipeline.reconfigured({"calibration": {"model": [model.entries()]}})


def _seen(bench: Bench | None, pipeline: Pipeline, levels: Levels) -> np.ndarray:
    """The amplitude 10 mm behind the real iris."""
    panel = (bench.seen_along(pipeline.rig.beams) if bench else pipeline.simulator.panels)[0]
    return propagate(panel.light_of(levels[0]), panel.beam, 10).abs().numpy()


def _picture_score(bench: Bench | None, pipeline: Pipeline, amplitude: Tensor, slope: float = 0) -> tuple[float, float]:
    """Amplitude PSNR, and the intensity of white, after one gain and a slight shift."""
    beam, shift = pipeline.rig.beams[0], np.zeros(2)
    if slope:
        field = propagate(amplitude * phasors(slope * torch.arange(amplitude.shape[1])), replace(beam, iris=None), -10)
        levels = pipeline.encode("field", field, full_scale=1)
    else:
        levels = pipeline.encode("image", linear_to_srgb(amplitude**2))
    seen, wanted = _seen(bench, pipeline, levels), propagate(amplitude, beam, 0).abs().numpy()
    terms = np.stack([*np.gradient(wanted), wanted], -1)[INSIDE].reshape(-1, 3)
    for _ in range(5):
        aligned = ndimage.shift(seen, shift, mode="nearest")[INSIDE]
        *slopes, gain = np.linalg.lstsq(terms, aligned.ravel())[0]
        shift += np.clip(np.divide(slopes, gain), -1, 1)
    white = float(np.vdot(aligned, aligned) / np.vdot(aligned, wanted[INSIDE]))
    return float(metrics.psnr(torch.from_numpy(aligned / white), torch.from_numpy(wanted[INSIDE]))), white**2


def _contenders(rig: Rig) -> Iterator[tuple[str, Bench | None, Pipeline]]:
    for bench in (bench_for(rig, seed) for seed in MODELLED_SEEDS):
        with_table = rig.merged(calibration={"lut": [{"rows": list(enumerate(bench.panels[0].response.tolist()))}]})
        yield "A table, with the panel taken as ideal", bench, Pipeline(with_table, "cpu")
        yield "A table, with a typical panel", bench, Pipeline(with_table.in_real_light(), "cpu")
        model = _with_model(bench, rig)
        yield "The model, dpm", bench, model.reconfigured({"encoder": {"name": "dpm"}})
        yield "The model, shuffleresnet", bench, model
        for steps in (10, 50):
            yield f"The same, refine {steps}", bench, model.reconfigured({"encoder": {"refine": steps}})
        steered = _with_model(bench, rig.merged(steering={"x_deg": 1.0, "y_deg": 1.0}))
        yield "The model, shuffleresnet, steered 1° on each axis", bench, steered
    yield "An ideal panel, shuffleresnet", None, Pipeline(rig, "cpu")


def real_panel(options: Namespace) -> Table:
    rig, rows = sized(options, 384, 256, 1, "shuffleresnet").merged(optics={"iris": 0.6}), defaultdict(list)
    photos = [photo[1] for photo in amplitudes(options.photos, rig.panel)]
    yield "Calibration and encoder", "Photos, dB", "Text, dB", "Tilted fields, dB", "White", "Black"
    for name, bench, pipeline in _contenders(rig):
        photo_db, white = np.mean([_picture_score(bench, pipeline, photo) for photo in photos], 0)
        tilted_db = np.mean([_picture_score(bench, pipeline, photo, 0.2)[0] for photo in photos])
        black = np.mean(_seen(bench, pipeline, pipeline.black.array.numpy())[16:-16, 16:-16] ** 2)
        black /= np.mean(bench.panels[0].profile ** 2) if bench else 1
        rows[name].append((photo_db, _picture_score(bench, pipeline, _text(rig.panel)[0])[0], tilted_db, white, black))
    for name, scores in rows.items():
        *decibels, white, black = np.array(scores).mean(0)
        shown = f"{white:.2f}" if black < 0.5 else "Lost in stray light"
        yield name, *(f"{one:.1f}" for one in decibels), shown, f"{black:.2%}"


def large_model(options: Namespace) -> Table:
    rig, start = sized(options, lasers=1, name="shuffleresnet").merged(optics={"iris": 0.6}), time.perf_counter()
    yield "Measuring and fitting, minutes", "Peak GB, with the bench", "Three photos, dB"
    take_peak_mb(os.getpid())
    pipeline = _with_model(bench := bench_for(rig, SEEDS[0]), rig)
    minutes, peak_gb = (time.perf_counter() - start) / 60, take_peak_mb(os.getpid()) / 1e3
    scores = [_picture_score(bench, pipeline, photo[1])[0] for photo in amplitudes(options.photos, rig.panel)[:3]]
    yield f"{minutes:.0f}", f"{peak_gb:.1f}", f"{np.mean(scores):.1f}"
