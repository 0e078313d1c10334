"""Where a part of a calibration comes from, so that it is never used on another panel or laser."""

import math
from typing import Annotated, Literal

import msgspec

Text = Annotated[str, msgspec.Meta(max_length=1000)]
Direction = Literal[-1, 0, 1]


class Origin(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    wavelength_nm: float
    width: int
    height: int
    pitch_um: float
    level_count: int
    preset: Text = ""
    camera: Text = ""  # none, if it was given and not measured
    # For a phase that is really an amount of grey: whether phase was taken to rise or fall with the level.
    direction: Direction = 0
    checksum: int = 0  # of the entry that has that direction

    @property
    def simulated(self) -> bool:
        return self.camera.startswith("simulated")

    def suits(self, other: Origin) -> bool:
        """A model's numbers have single precision, and a rig may give its panel's keys in place of a preset."""
        numbers = zip(msgspec.structs.astuple(self)[:5], msgspec.structs.astuple(other), strict=False)
        return all(math.isclose(*pair, rel_tol=1e-5) for pair in numbers) and len({self.preset, other.preset, ""}) < 3

    def __str__(self) -> str:
        panel = f"{self.width} x {self.height} with {self.level_count} levels and a pitch of {self.pitch_um:g} um"
        return f"{self.wavelength_nm:g} nm on {f'{self.preset}, ' if self.preset else ''}{panel}"
