"""Make the README's animation: the rendering app's scene, refocusing in the mock. It needs a screen.

usage: python scripts/make_animation.py [OUT.gif]
"""

import subprocess
import sys
from pathlib import Path

from PIL import Image

from holoserve.cli.benchmark.processes import server
from holoserve.cli.window.layout import INK, compose, size_for
from holoserve.clients import Client
from holoserve.optics.pictures import levels_to_picture
from holoserve.pipeline import Rig
from holoserve.pipeline.remote_rig import RemoteRig

WIDTH, HEIGHT = 480, 270
FOCI_MM = [*range(4, 15), 14, 14, *range(14, 3, -1), 4, 4]


def main(output: Path) -> None:
    rig = Rig().merged(slm={"width": WIDTH, "height": HEIGHT}, encoder={"layers": 16, "refine": 3})
    with server(rig, "--display", "none") as (address, _), Client(address) as client:
        app = [sys.executable, "-m", "holoserve.clients.renderer", "--connect", address, "--frames", "1"]
        subprocess.run(app, check=True)
        levels, simulator = client.snapshot(), RemoteRig.of(client.calibration()).simulator()
    panel, frames = ("The panel", Image.fromarray(levels_to_picture(levels))), []
    for mm in FOCI_MM:
        light = f"Simulated light at {mm} mm", Image.fromarray(simulator(levels, mm).picture())
        caption = [[("One hologram; only the focus moves", INK)]]
        frames.append(compose(size_for((HEIGHT, WIDTH), 1), [panel, light], caption).convert("RGB"))
    # With one palette and no dithering, what stands still is stored once.
    palette = frames[len(frames) // 4].quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=4)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    first.save(output, save_all=True, append_images=rest, duration=130, loop=0)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "docs/images/refocus.gif")
