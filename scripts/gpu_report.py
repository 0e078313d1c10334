"""Run every GPU test and benchmark, and write a report. `scripts/run.sh gpu` installs what it needs first."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from holoserve.models.backends.cuda import why_no_gpu
from holoserve.models.networks.tensorrt_engine import installed_module

ROOT = Path(__file__).parents[1]


def section(title: str, *arguments: str) -> tuple[str, bool]:
    print(f"\n## {title}", flush=True)
    start, lines = time.monotonic(), []
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, "-m", *arguments], cwd=ROOT, text=True, **pipes) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    verdict = f"{'Failed' if process.returncode else 'Finished'} after {time.monotonic() - start:.0f} s."
    return f"## {title}\n\n{verdict}\n\n````\n{''.join(lines)}````\n", process.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-report.md"), help="default: %(default)s")
    parser.add_argument("--screen", metavar="NAME_OR_INDEX", help="count missed refreshes there; shutter the laser")
    parser.add_argument("--rig", type=Path, metavar="FILE", help="for a screen that isn't 1920 x 1080")
    options = parser.parse_args()
    if cause := why_no_gpu():
        sys.exit(f"There is no GPU to test: {cause}.")
    panel = ["--rig", str(options.rig.resolve())] if options.rig else ["--size", "1920x1080", "--colour", "rgb"]
    screen = ["--screen", options.screen] if options.screen else []
    sections = [section("Tests", "pytest", "-q", "-m", "gpu", "-n", "4", "--tb=short")]
    network = [*panel, "--encoder", "shuffleresnet", "--payload", "field"]
    benchmarks = {
        "Tables": ["--table", "gpu"],
        "With refine 3": [*network, "--backend", "cuda", "--refine", "3", "--route", "library"],
        "The window": [*network, "--backend", "cuda", *screen, "--route", "in-place", "window"],
    }
    if installed_module():
        benchmarks["TensorRT"] = [*network, "--backend", "tensorrt", "--route", "library", "in-place"]
    sections += [section(title, "holoserve.cli", "bench", *arguments) for title, arguments in benchmarks.items()]
    options.output.write_text("\n".join(["# GPU report\n", *(text for text, _ in sections)]), "utf-8")
    print(f"\nWrote {options.output}.")
    return 0 if all(passed for _, passed in sections) else 1


if __name__ == "__main__":
    sys.exit(main())
