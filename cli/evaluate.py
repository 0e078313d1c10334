"""holoserve evaluate."""

import json
from argparse import Namespace
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec
from tqdm import tqdm

from holoserve.cli.outputs import filling
from holoserve.cli.plots import plot_brightness, plot_crops
from holoserve.cli.signals import unwinding_on_signals
from holoserve.files import list_pictures, read_picture
from holoserve.pipeline import Rig, load_rig
from holoserve.pipeline.evaluation.comparison import BRIGHTNESSES, PAPER_BRIGHTNESS, Comparison
from holoserve.pipeline.evaluation.scoring import Scores
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.files import replacing

COLUMNS = {
    "field_psnr_db": ("Field PSNR", ".1f"),
    "intensity_psnr_db": ("Intensity PSNR", ".1f"),
    "linear_psnr_db": ("(linear)", ".1f"),
    "ssim": ("SSIM", ".3f"),
    "correlation": ("Correlation", ".3f"),
    "speckle_contrast": ("Speckle", ".3f"),
    "efficiency": ("Efficiency", ".3f"),
}
NOTES = f"""
PSNR is in dB. Intensity is compared as an sRGB picture, and again as linear light.
Plain double phase gives its brightest pixel full scale. The next five rows have {PAPER_BRIGHTNESS} times its light.
"The iris alone" is a perfect encoder. ORAP's picture is half the size each way, and scored as a camera sees it."""


def _mean(scores: list[Scores]) -> Scores:
    return {name: fmean(one[name] for one in scores) for name in scores[0]}


def _table(means: dict[str, Scores]) -> str:
    rows = [["Encoder", *(title for title, _ in COLUMNS.values())]]
    for name, scores in means.items():
        rows.append(
            [name, *(format(scores[key], style) if key in scores else "" for key, (_, style) in COLUMNS.items())]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def _advice(means: dict[str, Scores]) -> str:
    psnr = {name: scores["intensity_psnr_db"] for name, scores in means.items()}
    gain_db = psnr["shuffleresnet"] - psnr["dpm"]
    near = "shuffleresnet" if gain_db > 1 else "dpm, which is much faster"
    far = max((name for name in psnr if name.startswith("orap")), key=psnr.__getitem__)
    return (
        f"For fields through an iris, pick {near}: the network gains {gain_db:+.1f} dB of intensity PSNR.\n"
        f"For the far field, the best is {far}."
    )


def _score(paths: dict[str, Path], options: Namespace, output: Path) -> dict[str, Scores]:
    """Write the results, and each picture's crops under its key in `paths`. Returns each encoder's means."""
    rig = load_rig(options.rig) if options.rig else Rig().merged(slm={"width": 768, "height": 512})
    comparison, pictures, curves = Comparison(rig, options.distance_mm), {}, []
    for crops, path in tqdm(paths.items(), "pictures"):
        label = path.relative_to(options.folder).as_posix()
        if (result := comparison.run(read_picture(path))) is None:
            tqdm.write(f"Leaving out {label!r}, which is black.")
            continue
        pictures[label] = {name: outcome.scores for name, outcome in result.outcomes.items()}
        curves.append(result.curves)
        plot_crops(output / crops, label, result)
    if not pictures:
        raise HoloserveError("bad_file", f"{options.folder} has nothing to score. Add a picture that isn't black.")
    means = {name: _mean([scores[name] for scores in pictures.values()]) for name in next(iter(pictures.values()))}
    mean_curves = {
        name: [_mean(list(point)) for point in zip(*(curve[name] for curve in curves), strict=True)]
        for name in curves[0]
    }
    plot_brightness(output / "brightness.png", mean_curves, means["plain double phase"]["efficiency"])
    report: dict[str, Any] = {
        "rig": msgspec.to_builtins(rig),
        "distance_mm": options.distance_mm,
        "means": means,
        "brightnesses": BRIGHTNESSES,
        "curves": mean_curves,
        "pictures": pictures,
    }
    with replacing(output / "results.json") as scratch:
        scratch.write_text(json.dumps(report, indent=1))
    return means


@unwinding_on_signals()
def evaluate(options: Namespace) -> None:
    output: Path = options.output
    own = {path.resolve() for pattern in ("crops-*.png", "brightness.png") for path in output.glob(pattern)}
    found = [path for path in list_pictures(options.folder) if path.resolve() not in own][: options.count]
    paths = {f"crops-{number:03}.png": path for number, path in enumerate(found, start=1)}
    with filling(output, [*paths, "brightness.png", "results.json"]) as waiting:
        means = _score(paths, options, waiting)
    print(_table(means), NOTES, "", _advice(means), f"The JSON, the crops and the plot are in {output}.", sep="\n")
