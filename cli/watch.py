"""holoserve watch: the mock's window, on any running server."""

from argparse import Namespace

from holoserve.cli.signals import unwinding_on_signals
from holoserve.cli.window import open_window
from holoserve.cli.window.remote import Remote


@unwinding_on_signals()
def watch(options: Namespace) -> None:
    remote = Remote(options.connect, options.timeout_s, options.key)
    with remote.client() as client:
        client.status()  # a wrong address or key is an error, though a server that goes later is waited for
    open_window(f"holoserve watch: {options.connect}").run(remote)
