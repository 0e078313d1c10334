"""holoserve screens."""

from argparse import Namespace

from holoserve.server.displays.screens import list_screens


def screens(options: Namespace) -> None:
    print(*list_screens(), sep="\n")
