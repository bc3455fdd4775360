"""Our side of each comparison, in the shapes that peer.py gives, and when two results agree."""

import numpy as np

SCORES = 1e-3  # how far two scores of one answer, or two unit vectors, may be apart
TIE = 1e-5  # answers whose scores are this close may come in either order
# The tasks in which `like` changes nothing but the reading of special tokens. In the others, a
# pipeline has its own way of making answers.
NEED_NO_LIKE = (
    "classify",
    "tag",
    "embed",
    "sentences",
    "rerank",
    "generate",
    "seq2seq",
    "choose",
    "answerable",
)


def ask(model, task, inputs, options):
    match task:
        case "classify":
            return [[[r.label, r.score]] for r in model.classify(inputs, **options)]
        case "zero_shot":
            scores = (r.scores.items() for r in model.zero_shot(inputs, **options))
            return [sorted(map(list, each), key=lambda pair: -pair[1]) for each in scores]
        case "tag":
            found = (r.entities for r in model.tag(inputs, **options))
            return [[[[e.label, e.start, e.end], e.score] for e in each] for each in found]
        case "answer":
            return [_answers(result) for result in model.answer(inputs, **options)]
        case "answerable":
            doubts = (r.no_answer_score for r in model.answer(inputs, window=4096))
            return [[[doubt > 0.5, doubt]] for doubt in doubts]
        case "embed":
            return model.embed(inputs, pooling="mean").tolist()
        case "sentences":
            return model.embed(inputs, **options).tolist()
        case "rerank":
            return [[[r.index, r.score] for r in model.rerank(*each)] for each in inputs]
        case "fill":
            return [[[f.token_ids[0], f.score] for f in each] for each in model.fill(inputs)]
        case "generate":
            found = (model.generate(text, stop=[], priming="", **options) for text in inputs)
            return [[[list(result.token_ids), 1]] for result in found]
        case "seq2seq":
            return [[[r.token_ids, np.exp(r.score)]] for r in model.seq2seq(inputs, **options)]
        case "choose":
            return [[[r.index, r.score]] for r in model.choose(inputs)]
    raise ValueError(task)


def _answers(result):
    best = [[[c.answer, c.start, c.end], c.score] for c in result.candidates]
    if result.answer == result.candidates[0].answer:
        return best
    # Our score for no answer is its share beside the best span's, and theirs is its own.
    odds = result.no_answer_score / (1 - result.no_answer_score)
    return [[["", 0, 0], odds * best[0][1]]]


def is_vector(result):
    return bool(result) and not isinstance(result[0], list)


def cosine(a, b):
    return float(np.dot(a, b) / np.linalg.norm(a) / np.linalg.norm(b))


def verdict(ours, theirs, *, exact=True):
    """One of "same", "tie" and "different". Unless `exact`, scores are not compared."""
    if is_vector(theirs):
        apart = np.linalg.norm(np.subtract(ours, theirs)) / np.linalg.norm(theirs)
        is_near = apart <= SCORES if exact else cosine(ours, theirs) >= 0.99
        return "same" if is_near else "different"
    if len(ours) != len(theirs):
        return "different"
    pairs = list(zip(ours, theirs, strict=True))
    if exact and any(abs(a[1] - b[1]) > SCORES for a, b in pairs):
        return "different"
    swapped = [(a[1], b[1]) for a, b in pairs if a[0] != b[0]]
    if not swapped:
        return "same"
    # In a tie, two different answers have one score. Above a half, no two can.
    is_tie = exact and all(abs(a - b) <= TIE * b and b <= 0.5 + TIE for a, b in swapped)
    return "tie" if is_tie else "different"
