"""A model as it is deployed: ONNX graphs, and a script for them. Only exporting needs torch."""
