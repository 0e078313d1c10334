"""The wire format, defined once for both ends."""
