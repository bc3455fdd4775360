"""XLNet, forward and backward. docs/spec.md is a guided path through these files.

A differentiable function returns `(y, backward)`. Given dy, the gradient of the loss with respect
to y, `backward` returns the gradients of the function's parameters and inputs, in their order.

Array names end in their axes:

    B  batch                     D  model width
    T  token of this segment     H  head
    M  token in memory           E  head width
    K  key: M + T                F  feed-forward width
    P  prediction target         V  vocabulary
    Q  row that attends: T + P   C  class
    R  relative offset           S  candidate start of an answer
    N  all leading axes as one   I, O  input and output of a dense layer
    G  direction of the text: one, or two with `bi_data`
"""
