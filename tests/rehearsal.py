from holoserve.cli.benchmark.rehearsal import setup_on

__all__ = ["setup_on"]
