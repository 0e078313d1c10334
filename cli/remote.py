"""The light commands that talk to a running server."""

import json
import re
import sys
import tomllib
from argparse import Namespace
from typing import Any

from holoserve.cli.health import summary
from holoserve.clients import Client, HoloserveError


def open_client(options: Namespace) -> Client:
    name = f"holoserve {options.target.rpartition(':')[2]}"
    return Client(options.connect, options.timeout_s, key=options.key, name=name)


def blank(options: Namespace) -> None:
    with open_client(options) as client:
        print(f"frame {client.blank().frame} is black")


def stop(options: Namespace) -> None:
    with open_client(options) as client:
        print(f"frame {client.stop().frame} is black, and stays until `holoserve resume`")


def resume(options: Namespace) -> None:
    with open_client(options) as client:
        client.resume()
    print("The server takes frames again.")


def configure(options: Namespace) -> None:
    sections: dict[str, Any] = {}
    for setting in options.settings:
        if not (parts := re.fullmatch(r"(\w+)\.(\w+)\s*=(.+)", setting, re.DOTALL)):
            raise HoloserveError("bad_request", f"Can't read {setting!r}. Write it like steering.x_deg=0.5.")
        try:
            value = tomllib.loads(f"value = {parts[3]}")["value"]
        except ValueError:  # a shell has taken the quotes off text
            value = parts[3]
        if parts[1] == "redraw":
            raise HoloserveError("bad_rig", "The rig has no section called redraw.")
        if options.laser:
            value = [value if laser == options.laser else None for laser in ("red", "green", "blue")]
        sections.setdefault(parts[1], {})[parts[2]] = value
    with open_client(options) as client:
        try:
            revision = client.configure(redraw=options.redraw, **sections)
        except HoloserveError as error:
            if error.code != "not_redrawn":
                raise
            print(error, file=sys.stderr)
        else:
            print(f"revision {revision}, {'in force now' if options.redraw else 'from the next frame'}")


def save(options: Namespace) -> None:
    with open_client(options) as client:
        changed = client.save()
    print(f"Saved {', '.join(changed)}." if changed else "Nothing has changed.")


def status(options: Namespace) -> None:
    with open_client(options) as client:
        facts = client.status()
    print("\n".join(summary(facts)) if sys.stdout.isatty() and not options.json else json.dumps(facts, indent=2))
