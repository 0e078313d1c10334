"""The holoserve command."""
