"""Training on onnxruntime: the forward, its backward and Adam's step, as standard ONNX graphs.

Names end in their axes, as in the spec. Between layers, the rows of all texts are one axis, N.
In attention the heads come first, so that masks and position keys need no copy for each text.
"""
