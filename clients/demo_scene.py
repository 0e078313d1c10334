"""The demo's scene: three shaded balls that circle a sign, in front of a night sky."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

SKY_MM, SIGN_MM, ORBIT_MM = 6.0, 10.0, 4.0
TURN_S = 8.0
BALL_COLOURS = ((235, 60, 50), (60, 215, 90), (70, 130, 240))


class DemoScene:
    def __init__(self, width: int, height: int) -> None:
        self._size = width, height
        self._sky = _sky(width, height)
        sign = Image.new("L", self._size)
        font = ImageFont.load_default(width / 8)
        ImageDraw.Draw(sign).text((width / 2, height * 0.42), "holoserve", 255, font, "mm", stroke_width=width / 600)
        self._sign = sign
        self._balls = [_ball(max(2, min(width, height) // 9), colour) for colour in BALL_COLOURS]

    def frame(self, time_s: float) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        """An (H, W, 3) picture, and the distance in mm at which each pixel comes into focus."""
        width, height = self._size
        objects = [(SIGN_MM, Image.new("RGB", self._size, (235, 225, 200)), self._sign, (0, 0))]
        for index, ball in enumerate(self._balls):
            angle = math.tau * (time_s / TURN_S + index / len(self._balls))
            x, y = width * (0.5 + 0.38 * math.cos(angle)), height * (0.52 + 0.2 * math.sin(angle))
            corner = round(x - ball.width / 2), round(y - ball.height / 2)
            # Steps of 2 mm are within the depth of focus, and keep the layers few.
            depth_mm = SIGN_MM + 2 * round(ORBIT_MM * math.sin(angle) / 2)
            objects.append((depth_mm, ball, ball.getchannel("A"), corner))
        picture, depth = self._sky.copy(), Image.new("F", self._size, SKY_MM)
        for depth_mm, paint, outline, corner in sorted(objects, key=lambda item: item[0]):
            picture.paste(paint, corner, outline)
            depth.paste(depth_mm, corner, outline.point(lambda alpha: 255 * (alpha > 0), "1"))
        return np.asarray(picture), np.asarray(depth)


def _sky(width: int, height: int) -> Image.Image:
    dusk = np.linspace(0, 1, height)[:, None, None] ** 2
    colours = (1 - dusk) * (45, 50, 105) + dusk * (205, 115, 85)
    sky = Image.fromarray(colours.repeat(width, 1).astype(np.uint8))
    draw = ImageDraw.Draw(sky)
    x = np.linspace(0, width, 80)
    for level, waves, colour in ((0.78, 9, (85, 65, 105)), (0.88, 14, (50, 55, 75))):
        ridge = height * (level + 0.04 * np.sin(waves * x / width) + 0.015 * np.sin(3.3 * waves * x / width))
        draw.polygon([(0, height), *zip(x, ridge, strict=True), (width, height)], colour)
    draw.circle((0.86 * width, 0.16 * height), 0.06 * height, (225, 220, 190))
    return sky


def _ball(radius: int, colour: tuple[int, int, int]) -> Image.Image:
    y, x = np.ogrid[-1 : 1 : 2j * radius, -1 : 1 : 2j * radius]
    inside = 1 - x**2 - y**2
    lit = np.clip(-0.4 * x - 0.5 * y + 0.77 * np.sqrt(inside.clip(0)), 0, 1)[..., None]
    shaded = np.clip((0.35 + 0.65 * lit) * colour + 150 * lit**40, 0, 240)
    return Image.fromarray(np.dstack([shaded, 255 * np.clip(inside * radius / 2, 0, 1)]).astype(np.uint8))
