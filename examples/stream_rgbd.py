"""Stream a ball that flies round in front of a wall, as a picture with a depth for each pixel.

usage: python examples/stream_rgbd.py [ADDRESS]
"""

import sys

import numpy as np

from holoserve.clients import Client

FRAMES = 30
WALL_MM = 5  # a larger distance is nearer the viewer


def render(turn: float, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Put your renderer here. It returns (H, W, 3) sRGB, and the distance at which each pixel is in focus."""
    y, x = np.ogrid[:height, :width]
    ball = np.hypot(y - height / 2, x - width * (0.5 + 0.3 * np.cos(turn))) < height / 6
    picture = np.empty((height, width, 3), np.uint8)
    picture[:] = 60 + 60 * ((x // 16 + y // 16) % 2)[..., None]
    picture[ball] = 255, 160, 0
    return picture, np.where(ball, 11 + 4 * np.sin(turn), WALL_MM).astype(np.float32)


with Client(sys.argv[1] if sys.argv[1:] else "tcp://127.0.0.1:5555") as slm:
    _, height, width = slm.status()["shape"]
    for turn in np.linspace(0, 2 * np.pi, FRAMES, endpoint=False):
        picture, depth_mm = render(turn, height, width)
        receipt = slm.show_image(picture, depth_mm=depth_mm)  # returns once the frame is on the panel
    print(f"Frame {receipt.frame} was {receipt.state} after {receipt.timing_ms['total']:.0f} ms.")
