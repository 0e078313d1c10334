"""holoserve orap."""

from argparse import Namespace
from itertools import product

from tqdm import tqdm

from holoserve.cli.outputs import check_suffix
from holoserve.models.mask_files import Mask, write_masks
from holoserve.models.mask_optimisation import METHODS, optimise_mask
from holoserve.optics.far_field import paper_support
from holoserve.pipeline import Rig, load_rig
from holoserve.pipeline.encoders import orap_supports
from holoserve.protocol.errors import HoloserveError


def orap(options: Namespace) -> None:
    rig = load_rig(options.rig) if options.rig else Rig()
    if options.method not in METHODS:
        raise HoloserveError("bad_request", f"There is no method {options.method!r}. Use one of: {', '.join(METHODS)}.")
    check_suffix(options.output, ".npz")
    supports = orap_supports(rig)
    if options.support:
        columns, rows = options.support
        if rows > rig.slm.height or columns > rig.slm.width or min(rows, columns) < 8:
            message = f"--support must be from 8 8 to the panel's {rig.slm.width} {rig.slm.height}."
            raise HoloserveError("bad_request", message)
        supports = [paper_support(rig.panel, (rows, columns))]
    wanted = list(product(dict.fromkeys(supports), range(options.count or rig.encoder.cycle)))
    masks = [
        Mask(support, optimise_mask(support, options.method, options.iterations, seed))
        for support, seed in tqdm(wanted, "masks")
    ]
    write_masks(options.output, masks, options.method)
    layout = ', with layout = "paper"' if options.support else ""
    print(f"Wrote {options.output}. List it under `masks` in the rig's [encoder]{layout}.")
