"""The measurements of `holoserve bench`, and the manual's tables."""
