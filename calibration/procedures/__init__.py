"""Measuring a panel, with a camera in the focal plane of a lens. A procedure sees only that camera's frames."""
