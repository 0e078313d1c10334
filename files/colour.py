"""From the colours that a file states to sRGB, which is what the server takes."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Chromaticities = tuple[float, ...]  # x and y of red, green, blue and white

WHITE_NITS, HLG_PEAK_NITS = 203, 1000  # HDR's diffuse white and reference display, from ITU-R BT.2408
KNEE = 0.75  # of white. HDR's light is kept below it, and squeezed above it
BLOCK_PIXELS = 2**15  # so that the floats stay in the cache
BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)

D65, ILLUMINANT_C = (0.3127, 0.3290), (0.310, 0.316)
BT709 = (0.640, 0.330, 0.300, 0.600, 0.150, 0.060, *D65)
P3, SMPTE_C = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060), (0.630, 0.340, 0.310, 0.595, 0.155, 0.070, *D65)
ADOBE_RGB = (0.640, 0.330, 0.210, 0.710, 0.150, 0.060, *D65)

# Videos, HEIC, AVIF and PNG name their primaries and transfer by the codes of ITU-T H.273.
PRIMARIES: dict[int, Chromaticities] = {
    **dict.fromkeys((0, 1, 2, 3), BT709),
    4: (0.67, 0.33, 0.21, 0.71, 0.14, 0.08, *ILLUMINANT_C),
    5: (0.64, 0.33, 0.29, 0.60, 0.15, 0.06, *D65),
    6: SMPTE_C,
    7: SMPTE_C,
    8: (0.681, 0.319, 0.243, 0.692, 0.145, 0.049, *ILLUMINANT_C),
    9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046, *D65),
    11: (*P3, 0.314, 0.351),
    12: (*P3, *D65),
    22: (0.630, 0.340, 0.295, 0.605, 0.155, 0.077, *D65),
}
# Ordinary video's curves describe a camera. A computer shows their codes as sRGB, and so do we.
TRANSFERS: dict[int, str | float] = {
    **dict.fromkeys((0, 1, 2, 3, 6, 7, 11, 12, 13, 14, 15), "srgb"),
    4: 2.2,
    5: 2.8,
    8: 1.0,
    16: "pq",
    17: 2.6,
    18: "hlg",
}


class Space(NamedTuple):
    """An RGB space. Its transfer is a gamma, or a name in `CURVES`."""

    primaries: Chromaticities = BT709
    transfer: str | float = "srgb"

    @classmethod
    def of_codes(cls, primaries: int, transfer: int) -> Space:
        if primaries not in PRIMARIES or transfer not in TRANSFERS:
            raise ValueError(f"its colours (H.273 primaries {primaries}, transfer {transfer}) are not a display's")
        return cls(PRIMARIES[primaries], TRANSFERS[transfer])


SRGB, LINEAR = Space(), Space(transfer=1.0)


def _from_srgb(signal: Array) -> Array:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _from_pq(signal: Array) -> Array:
    root = signal ** (1 / 78.84375)
    share = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    return np.asarray(share * (10_000 / WHITE_NITS))


def _from_hlg(signal: Array) -> Array:
    """The scene's light, to which a display has yet to add its gamma."""
    return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)


CURVES: dict[str | float, Callable[[Array], Array]] = {"srgb": _from_srgb, "pq": _from_pq, "hlg": _from_hlg}


def _light_of(signal: Array, transfer: str | float) -> Array:
    if transfer == 1:  # a renderer's light goes past white, and below 0 outside its gamut
        return np.clip(signal, -1e6, 1e6).astype(np.float32)
    signal = np.clip(signal, 0, 1)
    return np.asarray(signal**transfer if isinstance(transfer, float) else CURVES[transfer](signal), np.float32)


@lru_cache(16)
def _light_table(transfer: str | float, white: float) -> Array:
    return _light_of(np.arange(2**16) / white, transfer)


@lru_cache(1)
def _srgb_table() -> Array:
    """The 16-bit code for each 16-bit share of white's light."""
    codes = np.arange(2**16)
    return np.interp(codes, _from_srgb(codes / 65535) * 65535, codes).round().astype(np.uint16)


def _transform(colours: Array, source: bytes, target: bytes) -> Array:
    """Little CMS. Its short cuts lose the dark tones of all but 8-bit colour."""
    space = source[16:20].decode("ascii").strip().lower()
    flags = 0 if colours.itemsize == 1 and space != "gray" else imagecodecs.CMS.FLAGS.NOOPTIMIZE
    colours = np.ascontiguousarray(colours[..., 0] if space == "gray" else colours)
    intent = imagecodecs.CMS.INTENT.PERCEPTUAL
    return imagecodecs.cms_transform(
        colours, source, target, colorspace=space, outcolorspace="rgb", intent=intent, flags=flags
    )


def _linear_profile(primaries: Chromaticities) -> bytes:
    red, green, blue, white = ([*primaries[at : at + 2], 1.0] for at in range(0, 8, 2))
    return imagecodecs.cms_profile("rgb", whitepoint=white, primaries=[*red, *green, *blue], gamma=1.0)


def _light_by(profile: bytes, shares: Array) -> Array:
    """(N, 3) shares of white's code, as light in sRGB's primaries. Floats are not clipped to the gamut."""
    return _transform(shares.astype(np.float32)[None], profile, _linear_profile(BT709)).reshape(-1, 3)


@lru_cache(16)
def _matrix(primaries: Chromaticities) -> Array:
    """A row of light in these primaries, times this, is light in sRGB's. White stays white."""
    plain = np.allclose(primaries, BT709, atol=1e-3)
    return np.eye(3, dtype=np.float32) if plain else _light_by(_linear_profile(primaries), np.eye(3))


def _light_in(colours: Array, white: float, space: Space) -> Array:
    """(N, 3) codes or floats, as light in sRGB's primaries."""
    if colours.dtype.kind == "u" and colours.itemsize <= 2:
        light = _light_table(space.transfer, white).take(colours)
    else:
        light = _light_of(colours / np.float32(white), space.transfer)
    if space.transfer == "hlg":
        light *= ((light @ BT2020_LUMINANCE) ** 0.2 * (HLG_PEAK_NITS / WHITE_NITS))[:, None]
    light = light @ _matrix(space.primaries)
    if space.transfer in ("pq", "hlg"):  # one factor for all three colours keeps the hue
        most = np.maximum(np.maximum(light[:, 0], light[:, 1]), np.maximum(light[:, 2], KNEE))
        light *= ((1 - (1 - KNEE) ** 2 / (most + (1 - 2 * KNEE))) / most)[:, None]
    return np.asarray(light)


def _coded(colours: Array, light_of: Callable[[Array], Array]) -> Array:
    """16-bit sRGB of the same shape, from a way to find the light of (N, 3) colours."""
    rows = np.broadcast_to(colours, (*colours.shape[:2], 3)).reshape(-1, 3)
    srgb = np.empty(rows.shape, np.uint16)
    for start in range(0, len(rows), BLOCK_PIXELS):
        light = light_of(rows[start : start + BLOCK_PIXELS])
        light *= 65535
        light += 0.5
        srgb[start : start + BLOCK_PIXELS] = _srgb_table().take(light.clip(0, 65535, out=light).astype(np.uint16))
    return srgb.reshape(*colours.shape[:2], 3)[..., : colours.shape[2]]


def from_space(colours: Array, white: float, space: Space) -> Array:
    """(H, W, 3) or grey (H, W, 1) values, to 16-bit sRGB of the same shape."""
    return _coded(colours, lambda rows: _light_in(rows, white, space))


def _apply_profile(colours: Array, profile: bytes) -> Array:
    return _transform(colours, profile, imagecodecs.cms_profile("srgb"))


def _acts_as(profile: bytes, light_of: Callable[[Array], Array]) -> bool:
    """Whether it gives this light for 16-bit codes, but for rounding."""
    steps = np.array([0, 8, 24, 64, 128, 192, 255]) * 257
    probe = np.stack(np.meshgrid(steps, steps, steps), -1).reshape(-1, 3)
    return bool(np.abs(_light_by(profile, probe / 65535) - light_of(probe)).max() < 0.002)


@lru_cache(16)
def _is_srgb(profile: bytes) -> bool:
    """Most profiles are. Their pictures stay exact, and cost nothing more to read."""
    return profile[16:20] == b"RGB " and _acts_as(profile, lambda codes: _from_srgb(codes / 65535))


@lru_cache(16)
def _curve_and_matrix(profile: bytes) -> Callable[[Array], Array] | None:
    """Most others are one curve and a matrix. For 16 bits, NumPy applies those many times faster than Little CMS."""
    curve = _light_by(profile, np.linspace(0, 1, 2**16)[:, None].repeat(3, 1))[:, 1].copy()
    matrix = _light_by(profile, np.eye(3))

    def light_of(codes: Array) -> Array:
        return np.asarray(curve.take(codes) @ matrix)

    return light_of if _acts_as(profile, light_of) else None


def from_profile(colours: Array, profile: bytes) -> Array:
    """8-bit or 16-bit (H, W, channels) to sRGB of that depth. Raises ValueError if the ICC profile can't serve."""
    channels = {b"GRAY": 1, b"RGB ": 3, b"CMYK": 4}.get(profile[16:20])
    if colours.shape[2] != channels and (colours.shape[2], channels) != (1, 3):
        raise ValueError("it is for other channels")
    try:
        if _is_srgb(profile):
            return colours
        if channels == 3 and colours.itemsize == 2 and (light_of := _curve_and_matrix(profile)):
            return _coded(colours, light_of)
        if colours.shape[2] > 1:
            return _apply_profile(colours, profile)
        ramp = np.arange(np.iinfo(colours.dtype).max + 1, dtype=colours.dtype)
        return _apply_profile(np.repeat(ramp[None, :, None], channels or 1, 2), profile)[0, :, 1].take(colours)
    except imagecodecs.CmsError:
        raise ValueError("it is damaged") from None


def from_lab(lab: Array) -> Array:
    """(H, W, 3) CIELAB under D50, with lightness from 0 to 100, to sRGB floats."""
    return _apply_profile(lab.astype(np.float32), imagecodecs.cms_profile("lab4")).clip(0, 1)
