"""The encoder networks: their definitions in torch, their ONNX files, and the ways to run those."""
