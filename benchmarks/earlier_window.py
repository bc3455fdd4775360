"""A made-up summary whose one fact lies in an earlier window of its source."""

import random
import tempfile

import xlnet_onnx

WINDOW = 32
ANIMALS, COLOURS = ["cat", "dog", "owl", "fox", "hen"], ["red", "blue", "green", "grey"]
FILLER = ["it", "rains", "and", "then", "we", "wait", "for", "more", "news", "today"]


def example(draw):
    """At least a window of filler follows the fact."""
    animal, colour = draw.choice(ANIMALS), draw.choice(COLOURS)
    before, after = (draw.choices(FILLER, k=draw.randint(*span)) for span in ((0, 32), (32, 96)))
    return " ".join([*before, "the", animal, "is", colour, *after]), f"a {colour} {animal}"


def main():
    for seed in range(3):
        draw = random.Random(seed)
        pairs = [example(draw) for _ in range(2400)]
        options = {"steps": 1000, "learning_rate": 2e-3, "dropout": 0, "window": WINDOW}
        options |= {"seed": seed, "threads": 1, "quiet": True}
        with tempfile.TemporaryDirectory() as folder:
            model = xlnet_onnx.finetune("seq2seq", pairs[400:], out=folder, **options).model
        whole = model.evaluate(pairs[:400])["exact_match"]
        cut = {"max_length": WINDOW, "truncation_side": "left"}
        found = model.seq2seq([source for source, _ in pairs[:400]], **cut)
        last = sum(x.text == target for x, (_, target) in zip(found, pairs, strict=False)) / 400
        print(f"seed {seed}: {whole:.3f} with memory, {last:.3f} from the last window alone")


if __name__ == "__main__":
    main()
