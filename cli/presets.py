"""holoserve presets."""

from argparse import Namespace

from holoserve.calibration.presets import PRESETS


def presets(options: Namespace) -> None:
    for name, preset in PRESETS.items():
        keys = ", ".join(f"{key} {value}" for key, value in preset["slm"].items())
        print(f"{name}\n  {keys}\n  {preset['source']}")
