"""holoserve bench."""

import json
import platform
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

import torch

from holoserve.cli.benchmark import on_device, streams
from holoserve.pipeline import Pipeline, Rig, load_rig
from holoserve.protocol.files import replacing

Row = dict[str, Any]


def _table(title: str, rows: Iterable[Row]) -> list[Row]:
    """Print Markdown, a row at a time."""
    printed: list[Row] = []
    for row in rows:
        if not printed:
            print(f"\n{title}\n\n| {' | '.join(row).replace('_', ' ')} |\n|{'---|' * len(row)}")
        cells = (
            f"{cell:.{2 if cell < 100 else 0}f}" if isinstance(cell, float) else str(cell) for cell in row.values()
        )
        print(f"| {' | '.join(cells)} |", flush=True)
        printed.append(row)
    return printed


def _served(options: Namespace, pipeline: Pipeline) -> Row:
    on_gpu, backend = pipeline.backend.device.type == "cuda", ["--backend", pipeline.backend.name]
    free_before = torch.cuda.mem_get_info()[0] if on_gpu else 0
    with streams.server(options.rig, *backend, "--display", "none") as address:
        results: Row = {"streams": _table("From a client, with no display", streams.measure(address, options.seconds))}
        if on_gpu:
            results["gpu_memory_mb"] = round((free_before - torch.cuda.mem_get_info()[0]) / 1e6)
            print(f"\nThe server took {results['gpu_memory_mb']} MB of GPU memory, with CUDA's own.")
    return results


def _on_screen(options: Namespace, pipeline: Pipeline) -> Iterable[Row]:
    arguments = ["--backend", pipeline.backend.name, "--display", "slm", "--screen", options.screen]
    with streams.server(options.rig, *arguments) as address:
        yield streams.measure_screen(address, 5 * options.seconds)


def bench(options: Namespace) -> None:
    rig = load_rig(options.rig) if options.rig else Rig()
    pipeline = Pipeline(rig, options.backend)
    lasers, rows, columns = rig.shape
    setting = f"{pipeline.backend.name} ({pipeline.backend_reason}), torch {torch.__version__}, {platform.system()}"
    print(f"{columns} x {rows} {'RGB' if lasers == 3 else 'mono'} on {setting}")
    results: Row = {"setting": setting, "shape": rig.shape}
    if options.screen is not None:
        results["screen"] = _table("On the screen", _on_screen(options, pipeline))
    results |= _served(options, pipeline)
    plain = rig.merged(encoder={"name": "shuffleresnet", "refine": 0})
    results["on_device"] = _table("On the device", on_device.measure(plain, pipeline.backend, options.seconds))
    if options.json:
        with replacing(options.json) as scratch:
            scratch.write_text(json.dumps(results, indent=2))
