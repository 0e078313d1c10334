"""Reading the power of each of many spots off a camera, given roughly where they are."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from holoserve.calibration.procedures.setup import SATURATED, MeasurementSetup, failure
from holoserve.optics.spot_waves import Numbers

FRAMES = 16  # that are averaged
LEAST_APART_PX = 3
BLUR = 0.15  # spot widths. It takes the edge off the noise. More would let in the neighbours' wings
LEAST_WIDTH_PX, COARSE_BLUR_PX = 1.5, 0.8  # a narrower spot is blurred, to count the same wherever it falls
SEARCH_STEPS = np.stack(np.meshgrid(*[np.linspace(-1, 1, 9)] * 2), -1).reshape(-1, 2)


def _peaks(image: Numbers, places: Numbers, reach_px: float) -> tuple[Numbers, Numbers]:
    """The height of the peak near each place, between the pixels, and where it is."""
    spline, each = ndimage.spline_filter(image, mode="nearest"), np.arange(len(places))
    for reach in (reach_px, reach_px / 4, reach_px / 16):
        tried = places[:, None] + reach * SEARCH_STEPS
        heights = ndimage.map_coordinates(spline, np.moveaxis(tried, -1, 0), prefilter=False, mode="nearest")
        places = tried[each, heights.argmax(1)]
    return heights.max(1), places


def spot_powers(setup: MeasurementSetup, places_px: Numbers, width_px: float) -> Numbers:
    """The peak of each spot on the panel now, on any scale. `places_px` are (N, 2) columns and rows."""
    places, shape = places_px[:, ::-1], setup.capture().shape
    apart_px = float(KDTree(places).query(places, 2)[0][:, 1].min())
    if apart_px < LEAST_APART_PX:
        raise failure(f"Two spots are {apart_px:.1f} pixels apart on the camera, which needs {LEAST_APART_PX}.")
    reach_px = min(max(2, width_px), apart_px / 3)
    if (unseen := ((places < reach_px) | (places > np.subtract(shape, 1 + reach_px))).any(1)).any():
        raise failure(
            f"The camera misses {unseen.sum()} of the spots, such as the one at {places_px[unseen][0].round()}."
        )
    far = np.ones(shape, bool)
    far[tuple(places.round().astype(int).T)] = False
    region = ndimage.distance_transform_edt(far) <= reach_px + 1
    total = setup.expose(region).astype(float)
    for _ in range(FRAMES - 1):
        total += (frame := setup.capture())
        if np.count_nonzero(frame[region] >= SATURATED) > 1:
            raise failure("The spots saturate the camera in some frames. Steady the laser.")
    mean, blur_px = total / FRAMES, BLUR * width_px if width_px >= LEAST_WIDTH_PX else COARSE_BLUR_PX
    smooth = ndimage.gaussian_filter(mean - np.median(mean), blur_px)
    powers, found = _peaks(smooth, places, reach_px)
    if np.mean(np.abs(found - places).max(1) > reach_px) > 0.1:
        raise failure("The spots aren't where the mapping puts them. Run `holoserve calibrate mapping` again.")
    return powers
