"""holoserve calibrate and holoserve capture."""
