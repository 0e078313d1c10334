"""Fields to train on. Without pictures they are generated: nothing is downloaded, and a seed fixes them all."""

import math
import string
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from torch import Tensor

from holoserve.models.exposure import BRIGHTEST
from holoserve.optics.beam import Beam, frequencies
from holoserve.optics.fourier import filter_
from holoserve.optics.pictures import fit, linear_light
from holoserve.optics.propagation import propagate

SIZE = 256
PITCHES_UM = (3.74, 6.4, 8.0, 8.0, 9.2, 12.5)

PictureReader = Callable[[], NDArray[Any]]
Photograph = Callable[[], Tensor]  # makes a (SIZE, SIZE) amplitude


def _noise(random: np.random.Generator, slope: float) -> Tensor:
    """Unit-variance noise whose amplitude spectrum falls as frequency ** -slope."""
    radius = torch.hypot(*frequencies((SIZE, SIZE)))
    radius[0, 0] = math.inf
    noise = filter_(torch.from_numpy(random.standard_normal((SIZE, SIZE)) + 0j), radius**-slope).real.float()
    return noise / noise.std()


def _amplitude(image: Image.Image) -> Tensor:
    return linear_light(np.array(image), 1)[0].sqrt()


def _leaves(random: np.random.Generator) -> Tensor:
    """Overlapping textured shapes of every size, which have the edges and the spectrum of a photograph."""
    mean, spread = random.uniform(60, 200), random.uniform(15, 80)
    image = Image.new("L", (2 * SIZE, 2 * SIZE), int(mean))
    draw = ImageDraw.Draw(image)
    for _ in range(int(10 ** random.uniform(1, 3))):
        x, y = random.uniform(0, 2 * SIZE, 2)
        across, down = min(5 / random.uniform(1e-3, 1) ** 0.9, SIZE) * random.uniform(0.3, 2, 2)
        shape = draw.ellipse if random.random() < 0.6 else draw.rectangle
        shape((x - across, y - down, x + across, y + down), fill=int(np.clip(random.normal(mean, spread), 0, 255)))
    amplitude = _amplitude(image.filter(ImageFilter.GaussianBlur(random.uniform(0, 1.5))).reduce(2))
    return (amplitude * (1 + random.uniform(0, 0.25) * _noise(random, random.uniform(0.6, 1.6)))).clamp(0, 1)


def _marks(random: np.random.Generator) -> Tensor:
    """Text, lines and dots on black."""
    image = Image.new("L", (SIZE, SIZE))
    draw = ImageDraw.Draw(image)
    for _ in range(random.integers(1, 12)):
        x, y, x_end, y_end = random.uniform(-20, SIZE, 4)
        grey, kind = min(255, int(random.uniform(80, 350))), random.random()
        if kind < 0.6:
            text = "".join(random.choice(list(string.ascii_letters + string.digits + "   "), random.integers(1, 14)))
            draw.text((x - 40, y), text, grey, ImageFont.load_default(random.uniform(10, 72)))
        elif kind < 0.8:
            draw.line((x, y, x_end, y_end), grey, int(random.integers(1, 6)))
        else:
            draw.circle((x, y), 10 ** random.uniform(0, 1.6), grey)
    return _amplitude(image)


def _wavefront(random: np.random.Generator) -> Tensor:
    """A phase in radians: a tilted lens, sometimes rough or fully diffuse as well."""
    axis = torch.arange(SIZE) - SIZE / 2
    y, x = axis[:, None], axis[None, :]
    (tilt_y, tilt_x), curvature = random.normal(0, random.uniform(0, 0.8), 2), random.normal(0, 6e-4)
    phase = tilt_y * y + tilt_x * x + curvature * (x**2 + y**2)
    if random.random() < 0.35:
        phase += random.uniform(0, 4) * _noise(random, random.uniform(0, 2.5))
    wavefront: Tensor = phase
    return wavefront


def photographs(pictures: Sequence[PictureReader], count: int, random: np.random.Generator) -> Iterator[Photograph]:
    """Crops of the pictures, or generated stand-ins. Those of one picture come together, so it is read once."""

    @lru_cache(maxsize=1)
    def amplitudes(index: int) -> Tensor:
        light = linear_light(pictures[index](), 3)
        rows, columns = (math.ceil(length * max(1, SIZE / min(light.shape[1:]))) for length in light.shape[1:])
        return fit(light, (rows, columns)).sqrt()

    def crop(index: int) -> Tensor:
        colour, top, left = random.integers(0, np.subtract(amplitudes(index).shape, (0, SIZE - 1, SIZE - 1)))
        return amplitudes(index)[colour, top : top + SIZE, left : left + SIZE]

    order = random.permutation(len(pictures))
    for scene in range(count):
        yield partial(crop, order[scene * len(order) // count]) if pictures else partial(_leaves, random)


def paper_field(random: np.random.Generator, photograph: Photograph) -> Tensor:
    """A flat picture at one of eight depths up to 40 mm, with a peak of 1."""
    field = propagate(photograph(), Beam(638, 8.0), -5.0 * int(random.integers(1, 9)))
    return field / field.abs().max().clamp(min=1e-3)


def any_field(random: np.random.Generator, photograph: Photograph) -> Tensor:
    """A field as a client might send it, in units of full scale, with any constant phase."""
    kind = random.random()
    if kind < 0.25:
        amplitude = _marks(random)
    elif kind < 0.32:
        amplitude = torch.from_numpy(random.random((SIZE, SIZE)) < 10 ** random.uniform(-4, -2)).float()
    elif kind < 0.42:
        amplitude = photograph() * (_noise(random, 2.5) > random.uniform(-0.5, 1))
    else:
        amplitude = photograph()
    phase = _wavefront(random) if random.random() < 0.45 else torch.zeros(SIZE, SIZE)
    field = torch.polar(amplitude, phase + random.uniform(0, math.tau))
    if random.random() < 0.95:
        beam = Beam(random.uniform(440, 660), random.choice(PITCHES_UM))
        field = propagate(field, beam, round(float(random.choice([-60, 60]) * random.random() ** 2), 1))
    return field * (random.uniform(0.8, BRIGHTEST) / field.abs().max().clamp(min=0.02))
