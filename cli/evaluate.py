"""holoserve evaluate."""

import json
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec
from tqdm import tqdm

from holoserve.cli.outputs import filling
from holoserve.cli.plots import plot_brightness, plot_crops
from holoserve.cli.signals import unwinding_on_signals
from holoserve.files import Meaning, list_pictures, read_picture
from holoserve.pipeline import Rig, load_rig
from holoserve.pipeline.evaluation.comparison import BRIGHTNESSES, OWN, PAPER_BRIGHTNESS, Comparison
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
UNITS = "PSNR is in dB. Intensity is compared as an sRGB picture, and again as linear light."
FLAT_NOTES = f"""\
Plain double phase gives its brightest pixel full scale. The rows before "auto" are asked for {PAPER_BRIGHTNESS} times
its light. On a real panel the encoders choose a dimmer white, so compare the efficiencies too.
"The iris alone" is a perfect encoder. ORAP's picture is half the size each way, and scored as a camera sees it."""
DEPTH_NOTES = """\
Each pixel is judged at its own depth. "The iris alone" is a perfect encoder of the same picture with no depth."""


def _mean(scores: list[Scores]) -> Scores:
    return {name: fmean(one[name] for one in scores) for name in scores[0]}


def _table(means: dict[str, Scores]) -> str:
    columns = {key: column for key, column in COLUMNS.items() if any(key in scores for scores in means.values())}
    rows = [["Encoder", *(title for title, _ in columns.values())]]
    for name, scores in means.items():
        cells = (format(scores[key], style) if key in scores else "" for key, (_, style) in columns.items())
        rows.append([(name if name.isprintable() else repr(name)).replace("|", r"\|"), *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths, strict=True)) + " |" for row in rows)


def _advice(means: dict[str, Scores]) -> Iterator[str]:
    psnr = {name: scores["intensity_psnr_db"] for name, scores in means.items()}
    if "shuffleresnet" in psnr:
        gain_db = psnr["shuffleresnet"] - psnr["dpm"]
        near = "shuffleresnet" if gain_db > 1 else "dpm, which is much faster"
        yield f"For fields through an iris, pick {near}: the network gains {gain_db:+z.1f} dB of intensity PSNR."
        for name in (name for name in psnr if name.startswith(OWN)):
            gain_db = psnr[name] - psnr["shuffleresnet"]
            yield f"Beside the shipped network, {name.removeprefix(OWN)!r} gains {gain_db:+z.1f} dB."
    if far := [name for name in psnr if name.startswith("orap")]:
        yield f"For the far field, the best is {max(far, key=psnr.__getitem__)}."


def _depth_file(picture: Path, options: Namespace) -> Path:
    folder: Path = (options.depth / picture.relative_to(options.folder)).parent
    found = [path for path in folder.glob("*.*") if path.stem == picture.stem and not path.samefile(picture)]
    if len(found) != 1:
        raise HoloserveError(
            "bad_file", f"{folder} has {len(found)} depth maps named like {picture.name}. Give it one."
        )
    return found[0]


def _score(paths: dict[str, Path], options: Namespace, output: Path) -> dict[str, Any]:
    """Write the report, which it returns, and each picture's crops under its key in `paths`."""
    rig = load_rig(options.rig) if options.rig else Rig().merged(slm={"width": 768, "height": 512})
    meaning = Meaning.of(options)
    depths = {path: replace(meaning, depth=_depth_file(path, options)) for path in paths.values() if options.depth}
    comparison, pictures, curves = Comparison(rig, options.distance_mm, options.model), {}, []
    for crops, path in tqdm(paths.items(), "pictures"):
        label = path.relative_to(options.folder).as_posix()
        picture, depth_mm = read_picture(path), depths[path].settings()["depth_mm"] if depths else None
        try:
            result = comparison.run(picture, depth_mm)
        except HoloserveError as error:
            raise HoloserveError(error.code, f"{label}: {error.message}") from None
        if result is None:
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
    if mean_curves:
        plot_brightness(output / "brightness.png", mean_curves, means["plain double phase"]["efficiency"])
    report: dict[str, Any] = {
        "rig": msgspec.to_builtins(rig),
        "panels": comparison.panels,
        "distance_mm": None if depths else options.distance_mm,
        "means": means,
        "brightnesses": BRIGHTNESSES,
        "curves": mean_curves,
        "pictures": pictures,
    }
    with replacing(output / "results.json") as scratch:
        scratch.write_text(json.dumps(report, indent=1))
    return report


@unwinding_on_signals()
def evaluate(options: Namespace) -> None:
    output: Path = options.output
    own = {path.resolve() for pattern in ("crops-*.png", "brightness.png") for path in output.glob(pattern)}
    if options.depth and options.folder.resolve() in options.depth.resolve().parents:  # the maps are no pictures
        own |= {path.resolve() for path in options.depth.rglob("*")}
    found = [path for path in list_pictures(options.folder) if path.resolve() not in own][: options.count]
    paths = {f"crops-{number:03}.png": path for number, path in enumerate(found, start=1)}
    with filling(output, [*paths, "brightness.png", "results.json"]) as waiting:
        report = _score(paths, options, waiting)
    panel = f"The light went through the rig's panel, which is {' and '.join(dict.fromkeys(report['panels']))}."
    print(_table(report["means"]), "", panel, UNITS, DEPTH_NOTES if options.depth else FLAT_NOTES, "", sep="\n")
    print(*_advice(report["means"]), f"The JSON and the figures are in {output}.", sep="\n")
