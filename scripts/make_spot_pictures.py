"""Draws the pictures of docs/spots.md, from the far fields of real holograms. Usage: make_spot_pictures.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image

from holoserve.pipeline import Pipeline, Rig
from holoserve.pipeline.sections import Pattern

SIDE, BEAM_MM, SEEN = 256, 1.4, 280
PIPELINE = Pipeline(Rig().merged(slm={"width": SIDE, "height": SIDE, "wavelengths_nm": [520]}), "cpu")
PIXELS = np.arange(SIDE) - (SIDE - 1) / 2


def far_field(levels, reach_deg):
    waves = np.exp(-2j * np.pi * np.outer(np.radians(np.linspace(-reach_deg, reach_deg, SEEN)) * 8 / 0.52, PIXELS))
    waves *= np.exp(-((PIXELS * 8e-3 / (BEAM_MM / 2)) ** 2))
    intensity = np.abs(waves @ np.exp(2j * np.pi * levels[0] / 256) @ waves.T) ** 2
    return np.pad(
        colormaps["inferno"](0.95 * intensity / intensity.max(), bytes=True)[..., :3],
        [(0, 0), (2, 2), (0, 0)],
        constant_values=255,
    )


def grid(side, pitch_deg):
    return np.stack(np.meshgrid(*[(np.arange(side) - (side - 1) / 2) * pitch_deg] * 2), -1).reshape(-1, 2)


turns = np.linspace(1.5, 12.5, 30) ** 0.8 * 1.7
spots = [
    PIPELINE.encode("spots", grid(10, 0.1)),
    PIPELINE.encode("spots", np.c_[np.cos(turns), np.sin(turns)] * turns[:, None] * 0.037, power=turns),
    PIPELINE.encode("spots", grid(4, 0.26), pattern={"name": "vortex", "charge": 3}),
]
patterns = [
    Pattern("flat_top", size_deg=0.4, height_deg=0.3, beam_mm=BEAM_MM),
    Pattern("disc", size_deg=0.4, beam_mm=BEAM_MM),
    Pattern("ring", size_deg=0.4, thickness_deg=0.1, beam_mm=BEAM_MM),
    Pattern("line", size_deg=0.5, turn_deg=30, beam_mm=BEAM_MM),
]
shapes = [PIPELINE.encode("phase", PIPELINE.pattern(pattern).array) for pattern in patterns]
for name, holograms, reach_deg in (("spots", spots, 0.55), ("shapes", shapes, 0.3)):
    picture = Image.fromarray(np.hstack([far_field(levels, reach_deg) for levels in holograms]))
    picture.quantize(256).save(Path(sys.argv[1], f"{name}.png"), optimize=True)
