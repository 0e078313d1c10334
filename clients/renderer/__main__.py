"""Stream an OpenGL scene to a holoserve server, with the camera in orbit."""

import argparse
import itertools
import math
import sys
import time

import numpy as np
import pyglet

from holoserve.clients import Client, HoloserveError

PREVIEW_WIDTH = 640
FRAME_S, TURN_S = 1 / 60, 20.0


def stream(slm: Client, options: argparse.Namespace) -> None:
    status = slm.status()
    if status["encoder"]["name"] == "orap":
        raise HoloserveError("bad_request", "ORAP has no depth. Run: holoserve configure encoder.name=shuffleresnet")
    _, height, width = status["shape"]
    try:
        window = pyglet.window.Window(PREVIEW_WIDTH, PREVIEW_WIDTH * height // width, "holoserve renderer", vsync=False)
    except Exception as error:  # pyglet's error types differ by platform
        raise HoloserveError("no_screen", f"Can't open an OpenGL window: {error}. Run this on a desktop.") from None
    from holoserve.clients.renderer.scene import Shapes  # loading OpenGL needs a screen

    if options.field:
        from holoserve.clients.renderer.field import beams_of, compute_field  # nothing else needs numba

    scene, start_s, (far_mm, near_mm) = Shapes(width, height), time.perf_counter(), options.depth_range_mm
    field = slm.shared_array(status["shape"], np.complex64) if options.field else None
    for number in range(1, options.frames + 1) if options.frames else itertools.count(1):
        began_s = time.perf_counter()
        colour, depth = scene.render(math.tau * (began_s - start_s) / TURN_S * (number > 1))
        depth_mm = np.multiply(depth, far_mm - near_mm, out=depth)
        depth_mm += near_mm  # what is nearer the viewer is further along the beam
        # Each call waits for the panel. Frames drawn sooner would be dropped, and slow a server on this host.
        if field is not None:
            compute_field(colour[::-1], depth_mm[::-1], beams_of(slm.status()), field)  # the iris can change live
            slm.show("field", field, full_scale=1)
        else:
            slm.show("image", colour, depth_mm=depth_mm, bottom_up=True)
        gl_width, gl_height = window.get_framebuffer_size()
        pyglet.gl.glViewport(0, 0, gl_width, gl_height)
        scene.texture.blit(0, 0, width=window.width, height=window.height)
        window.flip()
        window.dispatch_events()
        if window.has_exit:
            break
        time.sleep(max(0, began_s + FRAME_S - time.perf_counter()))
    print(f"Sent {number} frames, at {number / (time.perf_counter() - start_s):.1f} a second.")


def main() -> int:
    parser = argparse.ArgumentParser("python -m holoserve.clients.renderer", description=__doc__)
    parser.add_argument("--key", metavar="FILE", help="this client's, for a server that needs one")
    parser.add_argument("--connect", default="tcp://127.0.0.1:5555", metavar="ADDRESS", help="default: %(default)s")
    parser.add_argument("--field", action="store_true", help="compute the field here, and stream that")
    parser.add_argument("--frames", type=int, metavar="N", help="stop after N frames")
    parser.add_argument(
        "--depth-range-mm", type=float, nargs=2, default=(2, 18), metavar=("FAR", "NEAR"), help="default: 2 18"
    )
    options = parser.parse_args()
    if (options.frames or 0) < 0:
        parser.error("--frames can't be negative")
    if not all(map(math.isfinite, options.depth_range_mm)):
        parser.error("--depth-range-mm takes finite numbers")
    try:
        with Client(options.connect, timeout_s=30, key=options.key) as slm:
            stream(slm, options)
    except HoloserveError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
