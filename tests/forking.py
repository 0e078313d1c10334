"""Commands in processes of their own that start at once, since each is forked from one that has loaded torch.

They have their own session, environment, pipes and exit status. What they don't test is the command's first imports.
"""

import atexit
import contextlib
import gc
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

import psutil


@cache
def _parent():
    """It ends when this process does."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen([sys.executable, __file__], stdin=theirs, start_new_session=True)
    atexit.register(lambda: (ours.close(), process.wait()))
    return ours


class Forked:
    """As much of Popen as the tests need."""

    def __init__(self, arguments, environment):
        (out, out_end), (err, err_end), (news, news_end) = os.pipe(), os.pipe(), os.pipe()
        request = json.dumps([list(map(str, arguments)), environment, str(Path.cwd())])
        socket.send_fds(_parent(), [request.encode()], ends := [out_end, err_end, news_end])
        for end in ends:
            os.close(end)
        self.stdout, self.stderr, self._news = os.fdopen(out), os.fdopen(err), os.fdopen(news, "rb", 0)
        self.pid, self.returncode = int(self._news.read(8)), None

    def poll(self, timeout_s=0):
        if self.returncode is None and select.select([self._news], [], [], timeout_s)[0]:
            self.returncode = int(self._news.read(8))
        return self.returncode

    def wait(self, timeout_s):
        assert self.poll(timeout_s) is not None, "it is still running"
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.send_signal(signal.SIGTERM)
        with self.stdout, self.stderr, self._news:
            self.wait(60)


def start(*arguments, display=None):
    from helpers import environment

    return Forked(arguments, environment(display))


def run_forked(*arguments, display=None):
    """For a command that says little."""
    with start(*arguments, display=display) as process:
        said = process.stdout.read(), process.stderr.read()
        return subprocess.CompletedProcess(arguments, process.wait(60), *said)


@contextlib.contextmanager
def serve_forked(*arguments, display=None, address="tcp://127.0.0.1:*"):
    """Yields its address and its process."""
    with start("serve", "--bind", address, *arguments, display=display) as process:
        ready = re.search(r"ready on (\S+)", process.stdout.readline())
        assert ready, process.stderr.read()
        yield ready[1], process


def _await_a_command():
    """Returns in each command's process, with its arguments."""
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    while (received := socket.recv_fds(requests, 2**17, 3))[0]:
        out, err, news = received[1]
        if not os.fork():
            requests.close()
            if pid := os.fork():  # this one reports its child's number, and then its end
                os.close(out), os.close(err)
                os.write(news, b"%8d" % pid)
                os.write(news, b"%8d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                os._exit(0)
            arguments, environment, folder = json.loads(received[0])
            os.setsid(), os.chdir(folder), os.dup2(out, 1), os.dup2(err, 2)
            os.environ.clear(), os.environ.update(environment)
            for end in received[1]:
                os.close(end)
            return arguments
        for end in received[1]:
            os.close(end)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # as the command does. Its thread would not survive a fork
    gc.disable()
    from numba.core.registry import cpu_target

    import holoserve.server.server  # noqa: F401
    from holoserve.cli.main import main

    cpu_target.target_context.refresh()  # as loading the first kernel does
    assert psutil.Process().num_threads() == 1
    gc.freeze()
    gc.enable()
    sys.exit(main(_await_a_command()))
