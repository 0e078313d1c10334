"""A running server's rig and calibration, rebuilt in another process from what its `calibration` reply holds."""

from dataclasses import dataclass
from typing import Any, Self

import msgspec

from holoserve.optics.far_field import Support
from holoserve.pipeline.calibrations import Calibrations
from holoserve.pipeline.rig import Rig
from holoserve.pipeline.simulation import Simulator


@dataclass(frozen=True)
class RemoteRig:
    rig: Rig
    calibrations: Calibrations
    supports: list[Support] | None

    @classmethod
    def of(cls, reply: dict[str, Any]) -> Self:
        plain = Rig().merged(**reply["rig"] | {"calibration": {}})
        calibrations, section = Calibrations({}, {}).changed(plain, reply["rig"]["calibration"])
        supports = msgspec.convert(reply["supports"], list[Support] | None)
        return cls(plain.merged(calibration=section), calibrations, supports)

    def simulator(self) -> Simulator:
        return Simulator(self.rig.beams, self.calibrations.corrections(self.rig), self.supports)
