"""Encoders: from a wanted field to the panel's grey levels."""
