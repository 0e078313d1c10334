"""How the window reaches its server."""

from dataclasses import dataclass
from pathlib import Path

from holoserve.clients import Client


@dataclass(frozen=True)
class Remote:
    address: str
    timeout_s: int = 10
    key: Path | None = None
    bench_seed: int | None = None  # only the mock is told the simulated bench's faults

    def client(self) -> Client:
        return Client(self.address, self.timeout_s, key=self.key, name="holoserve window")

    def options(self) -> list[str]:
        """For a command that is to reach the same server."""
        key = [f"--key={self.key}"] if self.key else []
        return [f"--connect={self.address}", f"--timeout-s={self.timeout_s}", *key]
