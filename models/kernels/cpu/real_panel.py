"""Encoding through a real panel's model on the CPU."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from holoserve.models.kernels import pixels
from holoserve.models.kernels.compiler import kernel
from holoserve.models.kernels.cpu.filtering import (
    IMAGINARY,
    ROW,
    WIDTH,
    WINDOW,
    Tile,
    darken,
    filter_row,
    new_rows,
    over_tiles,
    put_value,
    row_of,
    value_at,
)
from holoserve.models.kernels.cpu.lanes import (
    LANES,
    Lanes,
    Memory,
    inlined,
    load,
    memory_of,
    past,
    scratch,
    spread,
    store,
    whole,
)
from holoserve.models.kernels.cpu.parallel import over_rows
from holoserve.models.kernels.cpu.rows import Field, copy, dense, new_field, new_plane, pair_at
from holoserve.models.kernels.cpu.warp import warp_rows
from holoserve.models.kernels.definitions import Aim, RealPanel, Stages
from holoserve.models.kernels.pixels import Values, f32
from holoserve.models.networks import panel_network
from holoserve.models.networks.network import RADIUS
from holoserve.models.networks.panel_network import PanelInputs, PanelStage
from holoserve.models.real_panel.carriers import TABLE_SIDE
from holoserve.optics.beam import Shape
from holoserve.optics.crosstalk import GATHERED, NEIGHBOURS, OFFSETS, PLACES, Crosstalk, gathering
from holoserve.optics.levels import TABLE_SIZE, Floats, Levels
from holoserve.optics.panel_model import PanelModel
from holoserve.optics.patterns import ramps

STAGE_REACH = RADIUS + 2  # pixels: the filter, the crosstalk and the gathering
RING = 8  # rows: a power of two, and over a stage's reach


@kernel
def _start_rows(
    first: int, last: int, field: Field, gain: np.complex64, aim: Values, table: NDArray[Any], wanted: Field, out: Any
) -> None:
    """With a single row for `wanted`, it isn't kept."""
    (maps, down, across), columns = aim, field.shape[1]
    places, spare = np.empty(columns, np.uint32), np.empty(columns, np.complex64)
    squares = (np.arange(columns) % table.shape[1] * TABLE_SIDE**2).astype(np.int32)
    turns = across.view(np.float32)
    for y in range(first, last):
        row, kept = field[y].view(np.float32), (wanted[y] if len(wanted) > 1 else spare).view(np.float32)
        own, turn = y % maps.shape[1], down[y]
        a, b, c, d = maps[0, own], maps[1, own], maps[2, own], maps[3, own]
        for x in range(columns):
            kept[2 * x], kept[2 * x + 1] = pixels.aimed(pixels.times(pair_at(row, x), gain), (a[x], b[x], c[x], d[x]))
        for x in range(columns):
            steered = pixels.product(pixels.times(pair_at(kept, x), turn), pair_at(turns, x))
            places[x] = squares[x] + pixels.table_place(steered)
        entries, results = table[y % len(table)].ravel(), out[y]
        for x in range(columns):
            results[x] = entries[places[x]]


@inlined
def _around(taps: Values, line: Memory, x: int, total: Lanes) -> Lanes:
    """Add a filter that is centred on `x`."""
    for tap in range(len(taps)):
        total += taps[tap] * load(line, x + tap - len(taps) // 2)
    return total


@kernel
def _add_places(drives: Floats, y: int, size: Shape, optics: Values, ramp: Values, work: Floats, light: Floats) -> None:
    """Add the light of row `y` of a tile to the rows that it reaches, in a ring. Phase is in turns here.

    The tile's edge stands in for the drive beyond it, where there is no light.
    """
    (down, across, gather, tilts), (rows, columns), (row_turns, column_turns) = optics, size, ramp
    reach, taps = len(across[0]) // 2, len(gather[0])
    line, lent = past(memory_of(work), LANES), past(memory_of(work), 2 * ROW)
    sources, sums, steering = memory_of(drives), memory_of(light), memory_of(column_turns)
    darken(row_of(light, y + taps // 2), 0, whole(columns))
    for above in range(PLACES):
        shares, tilt, turn = down[above], tilts[above], row_turns[y]
        weights = gather[above]
        for x in range(0, columns, LANES):
            total = spread(0)
            for tap in range(len(shares)):
                total += shares[tap] * load(sources, min(max(y + tap - reach, 0), rows - 1) % RING * ROW + x)
            store(line, x, total)
        for x in range(1, reach + 1):
            line[-x], line[columns - 1 + x] = line[0], line[columns - 1]
        for x in range(0, columns, LANES):
            along = load(steering, x) + turn
            a, b = _around(across[0], line, x, tilt[0] - along), _around(across[1], line, x, tilt[1] - along)
            c, d = _around(across[2], line, x, tilt[2] - along), _around(across[3], line, x, tilt[3] - along)
            one, two = pixels.coarse_phasor(a), pixels.coarse_phasor(b)
            three, four = pixels.coarse_phasor(c), pixels.coarse_phasor(d)
            for tap in range(taps):  # what this pixel lends to each of those beside it
                share = pixels.plus(pixels.scaled(one, gather[0][tap]), two, gather[1][tap])
                put_value(
                    lent, tap * ROW + x, pixels.plus(pixels.plus(share, three, gather[2][tap]), four, gather[3][tap])
                )
        for tap in range(taps):
            darken(past(lent, tap * ROW), columns, whole(columns))
        for x in range(0, columns, LANES):
            gathered = value_at(lent, x - taps // 2)
            for tap in range(1, taps):
                gathered = pixels.plus(gathered, value_at(lent, tap * ROW + x + tap - taps // 2), f32(1))
            for tap in range(taps):
                at = ((y + taps // 2 - tap) & (len(light) - 1)) * ROW + x
                put_value(sums, at, pixels.plus(value_at(sums, at), gathered, weights[tap]))


@inlined
def _ramp_of(ramp: Values, tile: Tile) -> Values:
    across = scratch(WIDTH)
    across[: tile.size[1]] = ramp[1][tile.left : tile.left + tile.size[1]]
    return ramp[0][tile.top :], across


@kernel
def _sample_tile(tile: Tile, drive: Floats, optics: Values, ramp: Values, out: Field) -> None:
    (rows, columns), reach, half = tile.size, len(optics[0][0]) // 2, len(optics[2][0]) // 2
    drives, work, light, ramp = new_rows(RING), new_rows(GATHERED + 3), new_rows(2 * RING), _ramp_of(ramp, tile)
    for loading in range(tile.rows[1] + reach + half):
        if loading < rows:
            copy(drive[tile.top + loading, tile.left : tile.left + columns], drives[loading % RING])
        if 0 <= loading - reach < rows:
            _add_places(drives, loading - reach, tile.size, optics, ramp, work, light)
        y = loading - reach - half
        if y >= tile.rows[0]:
            row = out[tile.top + y, tile.left + tile.columns[0] : tile.left + tile.columns[1]].view(np.float32)
            real, imaginary = (
                light[y % len(light), tile.columns[0] :],
                light[y % len(light), IMAGINARY + tile.columns[0] :],
            )
            for x in range(len(row) // 2):
                row[2 * x], row[2 * x + 1] = real[x], imaginary[x]


@kernel
def _step_row(errors: Floats, y: int, columns: int, taps: Values, stage: Values, state: Values) -> None:
    """A row of drives holds the one that is ahead, and then the last one."""
    wanted, light, drives, following = state
    for part in range(0, ROW, IMAGINARY):
        filter_row(errors, y, (part, part + columns), taps, spread(0), following)
    for x in range(0, columns, LANES):
        error, (ahead, drive) = value_at(following, x), value_at(drives, x)
        drive, ahead = pixels.stepped((drive, ahead), value_at(light, x), error, value_at(wanted, x), stage)
        put_value(following, x, (ahead, drive))


@kernel
def _improve_tile(tile: Tile, field: Field, start: Floats, sampling: Values, network: Values, out: Floats) -> None:
    """Rows flow through all the stages at once, as they do for an ideal panel."""
    (rows, columns), (taps, stages), (optics, ramp) = tile.size, network, sampling
    count, work, ramp = len(stages), new_rows(GATHERED + 3), _ramp_of(ramp, tile)
    wanted, errors = new_rows(count * STAGE_REACH + 1), new_rows(count * WINDOW).reshape(count, WINDOW, ROW)
    drives, lights = new_rows((count + 1) * RING).reshape(-1, RING, ROW), new_rows(count * RING).reshape(-1, RING, ROW)
    for loading in range(tile.rows[1] + count * STAGE_REACH):
        if loading < rows:
            row, given = wanted[loading % len(wanted)], start[tile.top + loading, tile.left : tile.left + columns]
            values = field[tile.top + loading, tile.left : tile.left + columns].view(np.float32)
            for x in range(columns):
                row[x], row[IMAGINARY + x] = pair_at(values, x)
            copy(given, drives[0, loading % RING])
            copy(given, drives[0, loading % RING, IMAGINARY:])
        for stage in range(count):
            newest, light = loading - stage * STAGE_REACH, lights[stage]
            if 0 <= newest - 1 < rows:
                _add_places(drives[stage], newest - 1, tile.size, optics, ramp, work, light)
            y = newest - 2
            if y >= 0:
                error, made, meant = row_of(errors[stage], y), row_of(light, y), row_of(wanted, y)
                for x in range(0, columns, LANES):
                    put_value(error, x, pixels.plus(value_at(made, x), value_at(meant, x), f32(-1)))
                darken(error, columns if y < rows else 0, whole(columns))
            y = newest - STAGE_REACH
            if 0 <= y < rows:
                state = row_of(wanted, y), row_of(light, y), row_of(drives[stage], y), row_of(drives[stage + 1], y)
                _step_row(errors[stage], y, columns, taps, stages[stage], state)
        y = loading - count * STAGE_REACH
        if y >= tile.rows[0]:
            done = drives[count, y % RING, IMAGINARY + tile.columns[0] : IMAGINARY + tile.columns[1]]
            copy(done, out[tile.top + y, tile.left + tile.columns[0] :])


@kernel
def _store_rows(first: int, last: int, drive: Floats, slices_a_radian: f32, table: Levels, levels: Levels) -> None:
    places = np.empty(drive.shape[1], np.uint32)
    for y in range(first, last):
        row, out = drive[y], levels[y]
        for x in range(len(places)):
            places[x] = pixels.stroke_place(row[x], slices_a_radian)
        for x in range(len(places)):
            out[x] = table[places[x]]


def _sampling(panel: PanelModel, crosstalk: Crosstalk, taps: int) -> tuple[Values, Values]:
    """The optics and the steering's ramp, as `_add_places` takes them."""
    down, across = panel.beam.steering
    optics = crosstalk.down / math.tau, crosstalk.across, gathering(taps), -down * OFFSETS[:, None] - across * OFFSETS
    ramp = tuple((one / math.tau).numpy() for one in ramps(panel.shape, panel.beam.steering))
    return pixels.singles([one.tolist() for one in optics]), ramp


class CpuRealPanel(RealPanel):
    def warped(self, field: Tensor, slopes: Tensor, px_a_radian: float) -> Tensor:
        out = new_field(field.shape)
        over_rows(warp_rows, field.shape, dense(field), dense(slopes), f32(px_a_radian), out.numpy())
        return out

    def start(self, field: Tensor, gain: Tensor, aim: Aim, table: Tensor) -> tuple[Tensor, Tensor]:
        wanted, drive = new_field(field.shape), new_plane(field.shape)
        self._look_up(field, gain, aim, table, wanted, drive)
        return wanted, drive

    def double_phase(self, field: Tensor, gain: Tensor, aim: Aim, table: Tensor, levels: Tensor) -> None:
        self._look_up(field, gain, aim, table, field[:1], levels)

    def sampler(self, panel: PanelModel) -> Callable[[Tensor], Tensor]:
        assert panel.crosstalk
        sampling, reach = _sampling(panel, panel.crosstalk, GATHERED), NEIGHBOURS // 2 + GATHERED // 2

        def modulate(drive: Tensor) -> Tensor:
            light = new_field(drive.shape)
            over_tiles(_sample_tile, panel.shape, reach, dense(drive), *sampling, light.numpy())
            return light

        return modulate

    def network(self, stages: tuple[PanelStage, ...], inputs: PanelInputs, panel: PanelModel) -> Stages:
        assert panel.crosstalk
        sampling = _sampling(panel, panel.crosstalk.nearest(), panel_network.GATHERED)
        taps, constants = pixels.panel_arguments(stages, inputs)
        network = tuple(zip(*taps, strict=True)), constants  # the filter takes its lines down the columns

        def run(wanted: Tensor, start: Tensor) -> Tensor:
            drive, reach = new_plane(start.shape), STAGE_REACH * len(stages)
            over_tiles(_improve_tile, panel.shape, reach, dense(wanted), dense(start), sampling, network, drive.numpy())
            return drive

        return run

    def store(self, drive: Tensor, table: Tensor, half_stroke: float, levels: Tensor, fault: Tensor) -> None:
        arguments = dense(drive), f32((TABLE_SIZE - 1) / 2 / half_stroke), table.numpy(), levels.numpy()
        over_rows(_store_rows, drive.shape, *arguments)

    def _look_up(self, field: Tensor, gain: Tensor, aim: Aim, table: Tensor, wanted: Tensor, out: Tensor) -> None:
        inputs = field.numpy(), np.complex64(gain.item()), tuple(part.numpy() for part in aim), table.numpy()
        over_rows(_start_rows, field.shape, *inputs, wanted.numpy(), out.numpy())
