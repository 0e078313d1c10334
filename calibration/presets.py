"""Known panels, by name."""

import tomllib
from pathlib import Path
from typing import Any

PRESETS: dict[str, dict[str, Any]] = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
