"""holoserve pattern."""

from argparse import Namespace
from typing import Any

from holoserve.cli.parser.remote import PATTERN_OPTIONS
from holoserve.cli.remote import open_client
from holoserve.clients import HoloserveError


def pattern_settings(name: str, options: Namespace) -> dict[str, Any]:
    """The options that were given, which must all be for this pattern, or for one in this sum."""
    settings = {key: value for key in PATTERN_OPTIONS if (value := getattr(options, key, None)) is not None}
    if stray := [key for key in settings if not set(name.split("+")) & set(PATTERN_OPTIONS[key][1])]:
        raise HoloserveError("bad_request", f"The pattern {name} has no --{stray[0].replace('_', '-')}.")
    return settings


def pattern(options: Namespace) -> None:
    settings = pattern_settings(options.name, options)
    with open_client(options) as client:
        receipt = client.blank() if options.name == "black" else client.show_pattern(options.name, **settings)
    print(f"frame {receipt.frame} {receipt.state}")
