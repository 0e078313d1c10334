"""holoserve send and holoserve status: the commands that talk to a running server."""

import json
from argparse import Namespace

from holoserve.cli.inputs import read_input
from holoserve.clients import Client


def send(options: Namespace) -> None:
    kind, array, settings = read_input(options)
    with Client(options.connect, options.timeout_s) as client:
        receipt = client.show(kind, array, wait=options.wait, **settings)
    print(f"frame {receipt.frame} {receipt.state}")


def status(options: Namespace) -> None:
    with Client(options.connect, options.timeout_s) as client:
        print(json.dumps(client.status(), indent=2))
