"""XLNet, forward and backward, in batches. docs/spec.md is a guided path through these files.

Read `xlnet_ref/paper.py` first. This is the same model with every option, arranged as matrix
products, and each trick here names the plain lines there that it stands for.

A differentiable function returns `(y, backward)`. Given dy, the gradient of the loss with respect
to y, `backward` returns the gradients of the function's parameters and inputs, in their order.
`p` holds a function's parameters. `run` draws dropout masks, and `run.show` changes no result.

Two words have two meanings each:

    segment  a window of a long text (`Segment`); a part of one input, as in `segment_id`
    context  the tokens that are given, not predicted; the states that keys and values come from

Array names end in their axes:

    B  batch                     D  model width
    T  token of this segment     H  head
    M  token in memory           E  head width
    K  key: M + T                F  feed-forward width
    P  prediction target         V  vocabulary
    Q  row that attends: T + P   C  class
    R  relative offset           L  layer
    I, O  input and output of a dense layer
    N  any number of rows: those that are read, or all leading axes as one
    G  direction of the text: one, or two with `bi_data`
"""
