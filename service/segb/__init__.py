"""The bidding service. It installs and runs without torch."""

import os

# ONNX Runtime reads this when it is imported. Otherwise it reports to its makers, and writes a device id.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
