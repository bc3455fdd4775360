"""ONNX graphs, built directly. Each module mirrors the module of the same name in the spec.

Axes are the spec's. Between attention cores, rows travel as one matrix [N, D] with N = B x Q.
"""
