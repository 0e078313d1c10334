"""An example to copy: an OpenGL scene, streamed as colour and depth. Run `python -m holoserve.clients.renderer`."""
