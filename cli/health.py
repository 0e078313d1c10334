"""A server's status in a few lines of words, for a terminal and for the window."""

from typing import Any

from holoserve.protocol.messages import printable

Status = dict[str, Any]

STALLED_S = 2.0  # without a frame


def duration(seconds: float) -> str:
    for unit, length_s in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length_s:
            return f"{seconds // length_s:.0f} {unit}"
    return f"{seconds // 1:.0f} s"


def is_stalled(status: Status) -> bool:
    last = status["last_frame"]
    return bool(last and last["streamed"] and last["age_s"] > STALLED_S)


def alerts(status: Status) -> list[str]:
    """The states that keep frames from the panel, and that would lose settings."""
    states = {
        "STOPPED": status["stopped"],
        "SCREEN FAULT": status["screen_fault"],
        "HELD": status["held"],
        "NO FRAMES": is_stalled(status),
        "UNSAVED": status["unsaved"],
    }
    return [name for name, holds in states.items() if holds]


def last_frame(status: Status) -> str:
    if (last := status["last_frame"]) is None:
        return f"The idle pattern ({status['rig']['idle']['name']}); no frame has come yet"
    sender = last["sender"] + ("" if last["sender"] in status["clients"] else ", which has left")
    facts = f"{last['kind']}, {duration(last['age_s'])} ago, from {sender}"
    if is_stalled(status):
        return f"The stream has stopped. Last frame: {facts}"
    if last["streamed"]:
        latency_ms = status["timing_ms"]["total"]["p50"]
        return f"{status['fps']:.1f} frames/s, latency {latency_ms:.1f} ms. Last frame: {facts}"
    return f"A still frame: {facts}"


def counts(status: Status) -> str:
    frames = status["frames"]
    dropped = f"{frames['superseded']} dropped, {frames['failed']} failed, {status['refused']} refused"
    return f"{frames['presented']} shown, {dropped}"


def last_error(status: Status) -> str:
    error = status["last_error"]
    return f"{duration(error['age_s'])} ago, {error['code']}: {error['message']}" if error else "None"


def _state(status: Status) -> str:
    if status["stopped"]:
        return "STOPPED: black until `holoserve resume`"
    if status["screen_fault"]:
        return f"SCREEN FAULT: {status['screen_fault']}"
    if status["held"]:
        return "HELD by one client"
    return "Playing a sequence" if status["playing"] else "Taking frames"


def summary(status: Status) -> list[str]:
    (lasers, rows, columns), rig, clients = status["shape"], status["rig"], status["clients"]
    knowledge = ", ".join(dict.fromkeys(laser["panel"] for laser in status["lasers"]))
    steering = f"steering {rig['steering']['x_deg']:g}, {rig['steering']['y_deg']:g} degrees"
    iris = max(laser["iris"] for laser in status["lasers"])
    lines = {
        "Server": f"holoserve {status['version']}, up for {duration(status['uptime_s'])}, display {status['display']}",
        "Panel": f"{columns} x {rows} {'RGB' if lasers == 3 else 'mono'}, {knowledge}",
        "Encoder": f"{status['encoder']['name']} on {status['backend']}, iris {iris:g}, {steering}",
        "State": _state(status),
        "Showing": last_frame(status),
        "Frames": counts(status),
        "Clients": f"{len(clients)}: {'; '.join(clients)}",
        "Settings": f"Revision {status['revision']}, " + ("UNSAVED" if status["unsaved"] else "nothing to save"),
        "Last error": last_error(status),
    }
    return [printable(f"{name:<11} {text}", 400) for name, text in lines.items()]
