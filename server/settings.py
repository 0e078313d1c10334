"""The pipeline in force: changing it live, keeping its calibration over a restart, and saving the changes."""

import hashlib
import logging
from pathlib import Path, PurePath
from typing import Any

import msgspec

from holoserve.optics.levels import Floats
from holoserve.pipeline import Pipeline, Rig
from holoserve.pipeline.live_changes import check_rehearsal, refuse_simulated, with_kept_trims
from holoserve.pipeline.rig_file import differences, key_names, portable, save_changes, with_paths
from holoserve.pipeline.unsaved import UnsavedCalibration
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.maps import split_maps
from holoserve.protocol.messages import printable

log = logging.getLogger(__name__)


def _digest(pipeline: Pipeline) -> str:
    """A calibration's files count by their content, since saving moves them."""
    settings = with_paths(pipeline.rig, pipeline.calibrations.fingerprint)
    return hashlib.sha256(msgspec.json.encode(settings)).hexdigest()[:16]


class Settings:
    """`prepare`, `keep`, `save` and `calibration` are slow, and run one at a time off the frames' path.

    Args:
        pipeline: That of the rig file. Any calibration that was kept for that file is taken up, in `self.pipeline`.
        rig_file: Where changes are kept and saved, if anywhere.
        real_screen: Whether a laser may meet the levels, which a simulated calibration must then never decide.
    """

    def __init__(self, pipeline: Pipeline, rig_file: Path | None, real_screen: bool) -> None:
        self._rig_file, self._real_screen, self._saved = rig_file, real_screen, pipeline.rig
        self._kept = UnsavedCalibration(rig_file) if rig_file else None

        def build(rig: Rig) -> Pipeline:
            return self._checked(pipeline if rig == pipeline.rig else Pipeline(rig, pipeline.backend))

        self.adopt(self._kept.take_up(pipeline.rig, build) if self._kept else build(pipeline.rig))
        if self._kept and self._kept.replaced:
            self._saved = pipeline.rig.merged(**self._kept.replaced)
            log.warning(
                "The unsaved %s of an earlier server is in force. `holoserve save` saves it. To discard it, stop the "
                "server and delete %s.",
                *(", ".join(key_names(self._kept.replaced)), self._kept.folder),
            )
        self._tried = self._kept.changes(self._saved, self.pipeline.rig) if self._kept else b""

    @property
    def unsaved(self) -> bool:
        rig, saved, path = self.pipeline.rig, self._saved, self._rig_file
        return rig != saved and (path is None or portable(rig, path) != portable(saved, path))

    def prepare(self, sections: dict[str, Any]) -> Pipeline:
        """The pipeline that has these changes, ready for its first frame."""
        successor = self._checked(self.pipeline.reconfigured(with_kept_trims(self.pipeline.rig, sections)))
        if self._rig_file:
            check_rehearsal(*(one.calibrations.origins(one.rig) for one in (self.pipeline, successor)))
        successor.warm_up()
        return successor

    def adopt(self, successor: Pipeline) -> None:
        self.pipeline, self.digest = successor, _digest(successor)

    def keep(self) -> None:
        """Write the unsaved calibration for the next server of this rig. Each change that can't be is an error."""
        if self._kept is None:
            return
        pipeline = self.pipeline
        changes = self._kept.changes(self._saved, pipeline.rig)
        new, self._tried = changes != self._tried, changes
        try:
            self._kept.keep(changes, pipeline.calibrations.files_beyond(self._saved))
        except OSError as error:
            if new:
                cause = f"The change is in force, but can't be kept in {self._kept.folder.name}: {error.strerror}"
                remedy = "A restart would lose it. Put that right, and save."
                raise HoloserveError("not_kept", f"{cause}. {remedy}") from None

    def save(self) -> dict[str, Any]:
        if (path := self._rig_file) is None:
            raise HoloserveError("no_rig_file", "The server was started without --rig, so it has no file to save to.")
        pipeline = self.pipeline
        try:
            changed = save_changes(path, self._saved, pipeline.rig, pipeline.calibrations.files_beyond(self._saved))
        except OSError as error:
            raise HoloserveError("bad_rig", f"Can't save {path.name}: {error.strerror}. It is unchanged.") from None
        self._saved = pipeline.rig
        self.keep()
        return {"file": path.name, "changed": changed}

    def calibration(self) -> tuple[dict[str, Any], list[Floats]]:
        pipeline = self.pipeline
        calibration, parts = split_maps(pipeline.calibrations.as_arrays(pipeline.rig))
        rig = _without_folders(pipeline.rig) | {"calibration": calibration}
        view = {"supports": msgspec.to_builtins(pipeline.simulator.supports), "white": pipeline.simulator.white}
        return {"rig": rig, "revision": pipeline.revision, **view}, parts

    def describe(self) -> dict[str, Any]:
        pipeline = self.pipeline
        return {
            "backend": pipeline.backend.name,
            "backend_reason": pipeline.backend_reason,
            "encoder": pipeline.description,
            "panel": pipeline.rig.assumed_panel,
            "lasers": pipeline.laser_descriptions,
            "shape": pipeline.rig.shape,
            "rig": _without_folders(pipeline.rig),
            "revision": pipeline.revision,
            "unsaved": self.unsaved,
        }

    def _checked(self, pipeline: Pipeline) -> Pipeline:
        if self._real_screen:
            refuse_simulated(pipeline.calibrations.origins(pipeline.rig))
        return pipeline


def describe_changes(old: Rig, new: Rig) -> str:
    changed = differences(_without_folders(old), _without_folders(new))
    values = (msgspec.json.encode(value).decode() for keys in changed.values() for value in keys.values())
    pairs = zip(key_names(changed), values, strict=True)
    return ", ".join(f"{key}={printable(value, 100)}" for key, value in pairs) or "nothing new"


def _without_folders(rig: Rig) -> dict[str, Any]:
    """Clients need none of them."""
    return with_paths(rig, lambda name: PurePath(name).name)
