"""From presses of the alignment keys to changes of the rig."""

from dataclasses import dataclass
from typing import Any, Literal

from holoserve.cli.health import Status
from holoserve.pipeline.rig import Rig

NEAR_FIELD_KINDS = ("field", "image", "levels", "black", "dots", "ramp", "stripes", "f")  # of frames and patterns
STEPS = {
    "steering": 0.01,
    "iris": 0.01,
    "focus_mm": 0.1,
    "offset_px": 0.25,
    "focus_dioptres": 0.01,
    "offset_deg": 0.002,
}
UNITS = {"focus_mm": "mm", "offset_px": "px", "focus_dioptres": "dioptres", "offset_deg": "deg"}


@dataclass(frozen=True)
class Nudge:
    what: Literal["steering", "iris", "focus", "offset"]
    x: int = 0  # steps; focus and the iris have only these
    y: int = 0
    laser: int | None = None  # None is all of them


def is_far_field(status: Status) -> bool:
    """Whether the frame on the panel is one to look at in angle."""
    kind = status["last_frame"]["kind"] if status["last_frame"] else status["rig"]["idle"]["name"]
    return status["encoder"]["name"] == "orap" or kind.removeprefix("pattern ") not in NEAR_FIELD_KINDS


def _trims(status: Status) -> dict[str, str]:
    """The keys of [colour] that move the frame on the panel."""
    far = is_far_field(status)
    return {"focus": "focus_dioptres" if far else "focus_mm", "offset": "offset_deg" if far else "offset_px"}


def _entries(status: Status, key: str) -> list[Any]:
    return status["rig"]["colour"][key] or [[0, 0] if key.startswith("offset") else 0] * status["shape"][0]


def _stepped(value: float, steps: int, step: float) -> float:
    return round(value + steps * step, 6) if steps else value


def changes(status: Status, nudges: list[Nudge]) -> dict[str, dict[str, Any]]:
    """What to configure. A trim that isn't nudged is None, which leaves it as it is."""
    rig, sections = status["rig"], dict[str, dict[str, Any]]()
    for nudge in nudges:
        if nudge.what == "steering":
            steering = sections.setdefault("steering", dict(rig["steering"]))
            for key, steps in (("x_deg", nudge.x), ("y_deg", nudge.y)):
                steering[key] = _stepped(steering[key], steps, STEPS["steering"])
        elif nudge.what == "iris":
            stated = Rig().merged(slm=rig["slm"], optics=rig["optics"]).iris
            key, scale = "iris", 1.0
            if diameter_mm := rig["optics"]["iris_diameter_mm"]:
                key, scale = "iris_diameter_mm", diameter_mm / stated
            optics = sections.setdefault("optics", {key: stated * scale})
            optics[key] = _stepped(optics[key], nudge.x, STEPS["iris"] * scale)
        else:
            key = _trims(status)[nudge.what]
            entries = sections.setdefault("colour", {}).setdefault(key, [None] * status["shape"][0])
            for laser, present in enumerate(_entries(status, key)):
                if nudge.laser in (None, laser):
                    now = present if entries[laser] is None else entries[laser]
                    if nudge.what == "focus":
                        entries[laser] = _stepped(now, nudge.x, STEPS[key])
                    else:
                        entries[laser] = [_stepped(now[0], nudge.x, STEPS[key]), _stepped(now[1], nudge.y, STEPS[key])]
    return sections


def describe(status: Status, laser: int | None) -> list[str]:
    """The values that the keys would change."""

    def numbers(value: Any) -> str:
        return ", ".join(f"{one:g}" for one in (value if isinstance(value, list) else [value]))

    steering, iris = status["rig"]["steering"], max(one["iris"] for one in status["lasers"])
    words = [f"Steering {numbers([steering['x_deg'], steering['y_deg']])} deg", f"Iris {iris:g}"]
    for what, key in _trims(status).items():
        entries = [numbers(one) for index, one in enumerate(_entries(status, key)) if laser in (None, index)]
        words.append(f"{what.title()} {' / '.join(entries if len(set(entries)) > 1 else entries[:1])} {UNITS[key]}")
    return words
