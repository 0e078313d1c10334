"""Runs a command. Each command is imported on use, so that the light ones start at once."""

import atexit
import gc
import logging
import os
import sys
from pkgutil import resolve_name

from holoserve.cli.parser import build_parser
from holoserve.protocol.errors import HoloserveError

EXTRAS = {
    "onnxscript": "train",
    "torchmetrics": "evaluate",
    "matplotlib": "calibrate",
    "av": "video",
    "pillow_heif": "video",
    "h5py": "matlab",
    "cv2": "opencv",
    "slmsuite": "slmsuite",
}


def main(arguments: list[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    # Read when torch loads. Its idle threads would otherwise spin on the cores that the next stage needs.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # With torch loaded, a full garbage collection takes half a second. Starting and exiting would run several.
    gc.set_threshold(*gc.get_threshold()[:2], 300)
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())  # Triton takes that for a leak
    logging.basicConfig(format="%(message)s")
    logging.getLogger("holoserve").setLevel(logging.INFO)
    try:
        resolve_name(f"holoserve.cli.{options.target}")(options)
    except (HoloserveError, OSError) as error:
        print(f"holoserve: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in EXTRAS:
            raise
        remedy = f'In the checkout, run: pip install ".[{EXTRAS[package]}]"'
        print(f"holoserve: This command needs {package}. {remedy}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
