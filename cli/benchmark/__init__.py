"""The measurements of `holoserve bench`."""
