"""Reading a rig file, and writing live settings back into it without losing an edit that was made by hand."""

import filecmp
import os
import shutil
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomlkit
from tomlkit.items import Array

from holoserve.pipeline.calibrations import ENTRIES
from holoserve.pipeline.rig import Rig, merge
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.files import replacing, scratch_in

PATH_KEYS = (
    *(("encoder", key) for key in ("models", "masks")),
    *(("calibration", key) for key in ("model", "lut", "wavefront")),
)
# For each list that has an entry for each laser: the entry that an empty list stands for.
NEUTRAL = ENTRIES | {"origin": {}, "gain": 1, "offset_px": [0, 0], "focus_mm": 0, "offset_deg": [0, 0]}
NEUTRAL |= {"focus_dioptres": 0}

Sections = dict[str, Any]
Writers = Mapping[str, Callable[[Path], None]]  # by the names of their files


def with_paths(rig: Rig, change: Callable[[str], str]) -> Sections:
    """The rig as plain data, with each path changed."""
    sections: Sections = msgspec.json.decode(msgspec.json.encode(rig))
    for section, key in PATH_KEYS:
        entries = sections[section][key]
        sections[section][key] = [change(entry) if entry and isinstance(entry, str) else entry for entry in entries]
    return sections


def files_of(rig: Rig) -> list[Path]:
    entries = (entry for section, key in PATH_KEYS for entry in getattr(getattr(rig, section), key))
    return [Path(entry) for entry in entries if entry and isinstance(entry, str)]


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise HoloserveError("bad_rig", f"Can't read the rig file {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise HoloserveError("bad_rig", f"Bad rig file {path}: {error}. Save it as UTF-8 TOML.") from None


def _parse(text: str, path: Path) -> Rig:
    context = f"Bad rig file {path}"
    try:
        rig = merge(Rig(), tomllib.loads(text), context)
    except ValueError as error:
        remedy = "Save it as UTF-8 TOML, with text in quotes, and Windows paths in single quotes."
        raise HoloserveError("bad_rig", f"{context}: {error}. {remedy}") from None
    return Rig().merged(**with_paths(rig, lambda name: beside(path, name)))


def beside(path: Path, name: str) -> str:
    """A path in a rig file. If that is a link, the file may lie beside the link or beside the rig itself."""
    near, own = (one.parent / Path(name).expanduser() for one in (path.absolute(), path.resolve()))
    return str(near if os.path.exists(near) else own)  # noqa: PTH110  a name that is too long doesn't raise here


def unsaved_folder(path: Path) -> Path:
    return path.resolve().with_name(f"{path.resolve().name}.unsaved")


def portable(rig: Rig, path: Path) -> Sections:
    """The rig as plain data, with paths that stay true when its file's folder is moved or its changes are saved."""
    folders = unsaved_folder(path), path.resolve().parent, path.absolute().parent

    def shortened(name: str) -> str:
        return next((Path(name).relative_to(one).as_posix() for one in folders if Path(name).is_relative_to(one)), name)

    return with_paths(rig, shortened)


def load_rig(path: str | Path) -> Rig:
    """Read a rig file, and return its `Rig`.

    Args:
        path: The TOML file. The paths in it count from its own folder.
    """
    return _parse(_read(Path(path)), Path(path))


def differences(old: Sections, new: Sections) -> Sections:
    """The keys of `new` that have other values in `old`."""
    sections = (name for name in new if isinstance(new[name], dict) and new[name] != old[name])
    found = {name: {key: value for key, value in new[name].items() if value != old[name][key]} for name in sections}
    return {name: keys for name, keys in found.items() if keys}


def key_names(sections: Sections) -> list[str]:
    return [f"{name}.{key}" for name, keys in sections.items() for key in keys]


def combined(old: Sections, live: Sections, edited: Sections, path: Path) -> Sections:
    """The changes that were made live, for a file that has been edited since it was `old`. A clash is an error."""

    def both(name: str, former: Any, ours: Any, theirs: Any) -> Any:
        if ours == former:
            return theirs
        # With no `panel` in the file, the server chooses one.
        if theirs in (former, ours) or (name, theirs) == ("calibration.panel", None):
            return ours
        key, lists = name.partition(".")[2], (former, ours, theirs)
        if key in NEUTRAL and len(lasers := {len(one) for one in lists if one}) == 1:
            entries = zip(*(one or [NEUTRAL[key]] * max(lasers) for one in lists), strict=True)
            return [both(f"{name}[{laser}]", *three) for laser, three in enumerate(entries)]
        if key.startswith("origin[") and key.endswith("]"):
            parts = {part: both(f"{name}.{part}", *(one.get(part) for one in lists)) for part in ours | theirs}
            return {part: origin for part, origin in parts.items() if origin}
        message = f"{name} was changed live, and was also edited in {path.name}. Undo that edit to keep the live value."
        raise HoloserveError("bad_rig", message)

    return {
        name: {key: both(f"{name}.{key}", old[name][key], value, edited[name][key]) for key, value in keys.items()}
        for name, keys in differences(old, live).items()
    }


def _write_new(path: Path, write: Callable[[Path], None]) -> None:
    if not path.exists():
        return write(path)
    with scratch_in(path.parent) as scratch:
        write(scratch / path.name)
        if not filecmp.cmp(scratch / path.name, path, shallow=False):
            raise HoloserveError("bad_rig", f"Saving would destroy {path.name}, which was changed. Rename that file.")


def save_changes(path: Path, before: Rig, after: Rig, files: Writers | None = None) -> list[str]:
    """Write the keys that differ, and `files` beside them, and return their names. Comments and other edits stay."""
    text = _read(path)
    edited, document = portable(_parse(text, path), path), tomlkit.parse(text)
    changes = combined(portable(before, path), portable(after, path), edited, path)
    if not changes:
        return []
    for section, keys in differences(edited, changes).items():
        table = document.setdefault(section, tomlkit.table())
        for key, value in keys.items():
            if value is None:
                table.pop(key, None)
            elif isinstance(table.get(key), Array) and len(table[key]) == len(value):
                for laser in (laser for laser, entry in enumerate(value) if entry != edited[section][key][laser]):
                    table[key][laser] = tomlkit.value(_inline(value[laser]))
            else:
                table[key] = tomlkit.value(_inline(value))
            if key == "crosstalk_rms_px":
                table.pop("crosstalk_px", None)
    if "version" in document:
        document["version"] = after.version
    _parse(text := tomlkit.dumps(document), path)
    for name, write in (files or {}).items():
        _write_new(path.resolve().with_name(name), write)
    with replacing(path) as scratch:
        scratch.write_text(text, "utf-8")
        shutil.copymode(path, scratch)
    return key_names(changes)


def rig_text(rig: Rig) -> str:
    """A whole rig file."""
    sections = {name: keys for name, keys in with_paths(rig, str).items() if isinstance(keys, dict)}
    lines = [f"version = {rig.version}"]
    for name, keys in sections.items():
        lines += [f"[{name}]", *(f"{key} = {_inline(value)}" for key, value in keys.items() if value is not None)]
    return "\n".join(lines) + "\n"


def _inline(value: Any) -> str:
    """Left to itself, tomlkit would make a list of tables into sections, which can't be mixed with paths."""
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_inline(entry)}' for key, entry in value.items())} }}"
    return f"[{', '.join(map(_inline, value))}]" if isinstance(value, list) else tomlkit.item(value).as_string()
