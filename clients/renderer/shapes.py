"""The scene's triangles."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
Surface = Callable[[Numbers, Numbers], tuple[Numbers, Numbers, Numbers]]  # from two numbers in 0 to 1, x, y and z

ROW_FLOATS = 11  # a vertex's position, normal, colour, and place on the checks


def _ball(u: Numbers, v: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    return np.sin(math.pi * v) * np.cos(math.tau * u), np.cos(math.pi * v), np.sin(math.pi * v) * np.sin(math.tau * u)


def _ring(u: Numbers, v: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    radius = 0.75 + 0.25 * np.cos(math.tau * v)
    return radius * np.cos(math.tau * u), radius * np.sin(math.tau * u), 0.25 * np.sin(math.tau * v)


def _cone(u: Numbers, v: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    return 0.8 * v * np.cos(math.tau * u), 1.3 - 2.3 * v, 0.8 * v * np.sin(math.tau * u)


def _floor(u: Numbers, v: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    return v * np.cos(math.tau * u), 0 * u, v * np.sin(math.tau * u)


def _mesh(
    surface: Surface, size: float, centre: tuple[float, ...], colour: tuple[float, ...], checks: tuple[int, int]
) -> Numbers:
    u, v = np.meshgrid(np.linspace(0, 1, 49), np.linspace(1e-3, 1 - 1e-3, 25), indexing="ij")
    points = np.stack(surface(u, v), -1)
    normals = np.cross(np.gradient(points, axis=0), np.gradient(points, axis=1))
    rows = np.dstack(
        [points * size + centre, normals, np.broadcast_to(colour, points.shape), u * checks[0], v * checks[1]]
    )
    corners = rows[:-1, :-1], rows[1:, :-1], rows[1:, 1:], rows[:-1, :-1], rows[1:, 1:], rows[:-1, 1:]
    return np.stack(corners, 2).reshape(-1, ROW_FLOATS)


def scene_vertices() -> NDArray[np.float32]:
    """A ball, a ring and a cone on a round floor. Their checks show what is in focus."""
    return np.concatenate(
        [
            _mesh(_floor, 2.9, (0, 0, 0), (0.5, 0.5, 0.55), (24, 6)),
            _mesh(_ball, 0.6, (-1.0, 0.6, 1.6), (0.9, 0.25, 0.15), (20, 10)),
            _mesh(_ring, 0.9, (0.1, 0.9, 0), (0.25, 0.85, 0.35), (28, 8)),
            _mesh(_cone, 0.9, (1.7, 0.9, -1.5), (0.3, 0.5, 0.9), (16, 10)),
        ],
        dtype=np.float32,
    )
