"""Train and export every shipped model again. Run it with the Python that has holoserve[train]."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HOLOSERVE = Path(sys.executable).with_name("holoserve")
WEIGHTS = Path(__file__).parents[1] / "models" / "weights"
IRISES = [f"{percent / 100:.2f}" for percent in range(50, 101, 5)]


def make(iris: str) -> None:
    one_core = os.environ | {"OMP_NUM_THREADS": "1"}  # the network is too small to share out
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder, f"iris-{iris}.pt")
        subprocess.run([HOLOSERVE, "train", "--iris", iris, "-o", checkpoint], env=one_core, check=True)
        subprocess.run([HOLOSERVE, "export", checkpoint, "-o", WEIGHTS / f"iris-{iris}.onnx"], env=one_core, check=True)


if __name__ == "__main__":
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(make, IRISES))
