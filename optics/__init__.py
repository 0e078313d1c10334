"""Light, with no I/O."""
