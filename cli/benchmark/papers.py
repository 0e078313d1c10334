"""The comparisons of the ShuffleResnet paper and of the ORAP paper, at a scale that fits a CPU."""

import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from holoserve.cli.benchmark.manual import Table, sized
from holoserve.cli.benchmark.processes import HOLOSERVE, output_of
from holoserve.cli.benchmark.quality import amplitudes, ideal_light
from holoserve.models.double_phase import textbook_phase
from holoserve.models.mask_optimisation import ITERATIONS, METHODS, optimise_mask
from holoserve.models.networks.onnx_model import OnnxModel
from holoserve.optics import metrics
from holoserve.optics.beam import phasors
from holoserve.optics.far_field import Support, paper_support
from holoserve.optics.levels import Levels
from holoserve.pipeline import Pipeline, Rig
from holoserve.pipeline.evaluation import scoring
from holoserve.pipeline.evaluation.comparison import PAPER_BRIGHTNESS, centre, field_for

RECIPES = {
    "No shuffling": "paper-no-shuffle",
    "U-Net": "paper-unet",
    "The paper's recipe": "paper",
    "No reconstruction loss": "paper --reconstruction-weight 0",
    **{f"Efficiency weight {beta}": f"paper --efficiency-weight {beta}" for beta in (0, 0.5, 1)},
}
COUNTS, AREAS = (0, 2, 5, 10, 20, 35, 50), (0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 1.0)
MEASURES = ("Correlation", "Amplitude PSNR, dB", "Speckle contrast")

Encode = Callable[[Tensor], Levels]


def _trained(rig: Rig, work: Path, recipe: str) -> Encode:
    """At the brightness that it was trained to have, as in the paper. A model that `work` holds already is reused."""
    model = work / f"{recipe.replace(' --', '_').replace(' ', '_')}.onnx"
    if not model.exists():
        work.mkdir(exist_ok=True)
        output_of(*HOLOSERVE, "train", "--recipe", *recipe.split(), "-o", model.with_suffix(".pt"))
        output_of(*HOLOSERVE, "export", model.with_suffix(".pt"), "-o", model)
    pipeline = Pipeline(rig.merged(encoder={"models": [str(model)]}))
    return partial(pipeline.encode, "field", full_scale=1 / OnnxModel(model).facts.gain)


def shuffleresnet(options: Namespace) -> Table:
    rig = sized(options, 768, 512, 1, "shuffleresnet").merged(slm={"wavelengths_nm": [638]})
    photos, shipped = [photo[:1] for photo in amplitudes(options.photos, rig.panel)], Pipeline(rig)

    def scores(encode: Encode, distance_mm: float = 10) -> list[str]:
        rows = []
        for photo in photos:
            light = ideal_light(encode(field := field_for(photo, rig.beams, distance_mm)))
            passed, intensity = scoring.behind_iris(light, rig.beams), scoring.in_focus(light, rig.beams, distance_mm)
            seen = scoring.picture_outcome(centre(intensity), centre(photo**2), {}).scores
            whole_db, power = metrics.psnr(metrics.fitted(passed, field), field), passed.abs().square().mean()
            rows.append([float(whole_db), seen["intensity_psnr_db"], seen["ssim"], float(power)])
        return list(map(format, np.mean(rows, 0), (".1f", ".1f", ".3f", ".3f"), strict=True))

    bright, trained = PAPER_BRIGHTNESS**0.5, partial(_trained, rig, options.work or Path("paper-models"))
    yield "Encoder", "Whole-field PSNR", "Intensity PSNR", "SSIM", "Light passed"
    yield "Plain double phase", *scores(lambda field: shipped.encode("phase", textbook_phase(field)))
    yield (
        "The same, 1.59 times as bright",
        *scores(lambda field: shipped.encode("phase", textbook_phase(field * bright))),
    )
    yield from ((name, *scores(trained(recipe))) for name, recipe in RECIPES.items())
    yield from ((f"The paper's recipe at {mm} mm", *scores(trained("paper"), mm)) for mm in (5, 20, 40))
    yield "Shipped, 1.59 times as bright", *scores(partial(shipped.encode, "field", full_scale=1 / bright))


def _mask_scores(mask: Tensor, support: Support, photos: list[Tensor], oversampling: int = 1) -> list[float]:
    """Of the paper's encoder: the phase of one inverse FFT of the picture on the mask."""
    rows = []
    for wanted in (photo[1:2] for photo in photos):
        light = support.to_panel(wanted[0] * phasors(mask)).sgn()[None, None]
        amplitude = metrics.fitted(scoring.far_intensity(light, support, oversampling).sqrt(), wanted)
        contrast = metrics.speckle_contrast(amplitude**2, wanted**2)
        rows.append([metrics.correlation(amplitude, wanted), metrics.psnr(amplitude, wanted), contrast])
    return list(np.mean(np.array(rows), axis=0))


def _plot_masks(panel: tuple[int, int], folder: Path, path: Path) -> None:
    figure = Figure((13, 7), layout="constrained")
    by_count, by_area = figure.subplots(2, 3)
    supports = [paper_support(panel, (round(panel[0] * area**0.5), round(panel[1] * area**0.5))) for area in AREAS]
    photos, half = (
        {one: amplitudes(folder, one.shape) for one in [*supports, paper_support(panel)]},
        paper_support(panel),
    )
    for method in METHODS:
        counted = [_mask_scores(optimise_mask(half, method, count), half, photos[half]) for count in COUNTS]
        widened = [_mask_scores(optimise_mask(one, method), one, photos[one]) for one in supports]
        plots = (
            (by_count, COUNTS, counted, "Iterations"),
            (by_area, AREAS, widened, "Support, as a share of the far field's area"),
        )
        for row, across, scores, title in plots:
            for axes, values, measure in zip(row, np.transpose(scores), MEASURES, strict=True):
                axes.plot(across, values, ".-", label=method)
                axes.set(xlabel=title, ylabel=measure)
    by_count[0].legend()
    figure.savefig(path, dpi=80)


def orap(options: Namespace) -> Table:
    half = paper_support(sized(options, 768, 512).panel)
    photos = amplitudes(options.photos, half.shape)
    yield "Mask", *MEASURES, "PSNR over whole pixels", "Time, s"
    for method, iterations in [("gs", 0), *((method, ITERATIONS) for method in METHODS)]:
        optimise_mask(half, method, 1)  # loads what it needs
        start, mask = time.perf_counter(), optimise_mask(half, method, iterations)
        elapsed_s, scores = time.perf_counter() - start, _mask_scores(mask, half, photos)
        cells = map(
            format,
            (*scores, _mask_scores(mask, half, photos, 3)[1], elapsed_s),
            (".3f", ".2f", ".3f", ".2f", ".2f"),
            strict=True,
        )
        yield method if iterations else "random", *cells
    if options.write:
        _plot_masks(half.panel, options.photos, options.write / "images/orap-masks.png")
