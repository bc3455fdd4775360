"""The training graph: a forward pass that takes the weights as inputs, and its backward.

Names end in their axes, as in the spec. Between layers, the rows of all texts are one axis, N.
In attention the heads come first, so that masks and position keys need no copy for each text.
"""
