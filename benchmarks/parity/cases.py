"""What is compared: models, the inputs for each kind of task, and measures against gold."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from xlnet_ref.evaluation import metrics
from xlnet_ref.evaluation.text_metrics import text_metrics
from xlnet_ref.methods import backend_of
from xlnet_ref.tasks.schemes import AGGREGATIONS
from xlnet_ref.tasks.task import tasks_of

from .data import CLASSES

TRAINED = [
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "dslim/bert-base-NER",
    "distilbert/distilbert-base-cased-distilled-squad",
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-bert/bert-base-cased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "albert/albert-base-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
]
SMALL = ["sequence", "entailment", "token", "span", "beam", "choice", "language"]


@dataclass(frozen=True)
class Case:
    name: str
    task: str  # as peer.py names it
    examples: list  # each input, with its right answer or None
    measure: Callable | None = None  # (results, gold) -> {name: share}
    options: dict = field(default_factory=dict)


def cases(model, data, *, thorough):
    """All that this model can do. Unless `thorough`, only its main task, on short texts."""
    config, tasks = model.config, [task.name for task in tasks_of(model.config)]
    reviews, long = data.reviews(), data.long_texts()
    # Past its positions a BERT fails in most pipelines, so there is nothing to compare with.
    reads_long = thorough and config.has_memory
    if "classify" in tasks and any(name.lower().startswith("entail") for name in config.labels):
        labels = {"labels": [name.lower() for name in CLASSES]}
        yield Case("zero-shot labels", "zero_shot", reviews, _accuracy(labels["labels"]), labels)
        yield Case("zero-shot, long texts", "zero_shot", long[:15], None, labels)
    elif "classify" in tasks and len(config.labels) == 1 and not config.problem_type:
        yield Case("rankings", "rerank", data.rankings(), _first_is_right)
    elif "classify" in tasks:
        measure = _accuracy(CLASSES) if list(config.labels) == CLASSES else None
        yield Case("labels", "classify", reviews, measure)
        if thorough:
            yield Case(
                "labels, pairs cut short", "classify", data.pairs(), None, {"max_length": 32}
            )
        if reads_long:
            yield Case("labels, long texts", "classify", long)
    elif "tag" in tasks:
        for name in AGGREGATIONS:
            yield Case(f"entities, {name}", "tag", data.entities(), _f1, {"aggregation": name})
        if thorough:
            yield Case("entities, long texts", "tag", long[:15], None, {"aggregation": "first"})
    elif "cls_logits" in config.kind.outputs:
        yield Case("answerability", "answerable", data.questions(answerable=False))
    elif "answer" in tasks:
        yield Case("answers", "answer", data.questions(), _squad)
        if thorough:
            yield Case("answers, long texts", "answer", data.long_questions(), _squad)
    elif "choose" in tasks:
        yield Case("choices", "choose", data.choices(), _accuracy([0, 1]))
    elif "seq2seq" in tasks:
        greedy = {"num_beams": 1, "max_new_tokens": 80}
        yield Case("greedy targets", "seq2seq", data.translations(), _bleu(model.tokenizer), greedy)
    elif "fill" in tasks and not config.has_memory:  # the pipeline cannot fill with an XLNet
        yield Case("top five", "fill", data.blanks(), _top_five(model.tokenizer))
    else:
        task = "sentences" if backend_of(model).modules else "embed"
        yield Case("vectors", task, reviews, _neighbours)
        if thorough and (reads_long or task == "sentences"):
            yield Case("vectors, long texts", task, long[:15])
        if "generate" in tasks:
            yield Case("greedy tokens", "generate", data.prompts(), None, {"max_new_tokens": 8})


def _first_is_right(results, gold):
    return {"right text first": np.mean([a[0][0] == b for a, b in zip(results, gold, strict=True)])}


def lessons(name, data):
    """How transformers is to train one of the small XLNets."""
    reviews, labels, steps = data.reviews("train"), [], 600
    if name == "sequence":
        examples, labels = reviews, CLASSES
    elif name == "entailment":
        labels, steps = ["contradiction", "entailment"], 1200
        examples = [
            ([text, f"This example is {word.lower()}."], int(n == label))
            for text, label in reviews
            for n, word in enumerate(CLASSES)
            for _ in range(1 + 3 * n)  # were the two asked equally often, no word alone would help
        ]
    elif name == "token":
        rows = data.tagged("train")
        labels = sorted({tag for _, tags in rows for tag in tags})
        examples = [(words, list(map(labels.index, tags))) for words, tags in rows]
    elif name in ("span", "beam"):  # it learns the questions that it is asked: there are no others
        steps, examples = 300, []
        for q in data.squad():
            answer = [(a.start, a.start + len(a.text)) for a in q.answers[:1]]
            if answer or name == "beam":
                examples.append((q.context, q.question, answer[0] if answer else None))
    elif name == "choice":
        examples = [each for each in data.choices("train") for _ in range(1 + each[1])]  # likewise
    else:
        examples = data.paragraphs("valid")
    head = "sequence" if name == "entailment" else name
    return {"head": head, "examples": examples, "labels": labels, "steps": steps}


def _accuracy(names):
    return lambda results, gold: metrics.accuracy(
        [names[n] for n in gold], [r[0][0] for r in results]
    )


def _f1(results, gold):
    """People and places, which WNUT and CoNLL both mark."""

    def kept(entities):
        short = ((type[:3].lower(), start, end) for type, start, end in entities)
        return {entity for entity in short if entity[0] in ("per", "loc")}

    found = [kept(key for key, _ in result) for result in results]
    return {"F1": metrics.entity_scores(list(map(kept, gold)), found)["f1"]}


def _squad(results, gold):
    scores = metrics.squad(gold, [result[0][0][0] for result in results])
    return {"exact match": scores["exact_match"], "F1": scores["f1"]}


def _top_five(tokenizer):
    def measure(results, gold):
        both = zip(results, gold, strict=True)
        found = [tokenizer.ids(f" {word}") in ([id_] for id_, _ in five) for five, word in both]
        return {"holds the word": np.mean(found)}

    return measure


def _bleu(tokenizer):
    def measure(results, gold):
        texts = [tokenizer.decode(result[0][0]) for result in results]
        return {"BLEU": text_metrics(gold, texts)["bleu"] / 100}

    return measure


def _neighbours(results, gold):
    """How often a sentence has the label of the sentence nearest to it."""
    unit_ND = results / np.linalg.norm(results, axis=1, keepdims=True)
    nearest_N = (unit_ND @ unit_ND.T - 3 * np.eye(len(gold))).argmax(axis=1)
    return {"neighbour's label": np.mean(np.array(gold)[nearest_N] == gold)}
