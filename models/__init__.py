"""Encoders: from a wanted field to the panel's grey levels."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime, once imported, reports its use to Microsoft
