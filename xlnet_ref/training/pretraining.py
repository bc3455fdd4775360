"""Pretraining: rows from a corpus, one of three objectives, and a held-out loss."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from ..checkpoint.contents import Checkpoint
from ..checkpoint.initial import initial_tensors
from ..checkpoint.names import to_tensors, to_tree
from ..errors import XLNetError
from ..spec import model as spec
from ..spec.arrays import Array, leaves
from ..spec.backbone import Segment, backbone
from ..spec.config import Run
from ..spec.heads import Classifier
from ..spec.losses import IGNORED, cross_entropy
from ..spec.memory import Memory, kept_keys
from ..spec.objectives import with_next_sentence
from ..spec.ops import Linear
from ..text.readers import ReadOptions
from .corpus import Corpus, corpus_lines, write_tokens
from .loop import Part, Schedule, train
from .rows import Recipe, Rows
from .run_folder import Output, Record, file_digest, open_run
from .start import model_settings, rng_for, tokenizer_of

TOKENS, HELD_OUT_TOKENS = "corpus.tokens", "held_out.tokens"
HELD_OUT_SHARE, MOST_HELD_OUT = 0.02, 50_000  # of the corpus, when no other text is given
QUICK_TOKENS = 4096  # of the held-out text, for the log
JUDGE = [
    f"next_sentence.{layer}.{kind}"
    for layer in ("summary", "output")
    for kind in ("weight", "bias")
]


def pretrain(
    model: Checkpoint,
    files: Sequence[Path],
    held_out_files: Sequence[Path],
    options: ReadOptions,
    recipe: Recipe,
    schedule: Schedule,
    output: Output,
) -> Record:
    settings = {
        "the corpus's hash": file_digest(files),
        "the held-out text's hash": file_digest(held_out_files),
        **asdict(options),
        **asdict(recipe),
        **asdict(schedule),
        **model_settings(model),
    }

    def tokenize(folder: Path) -> None:
        for name, sources in ((TOKENS, files), (HELD_OUT_TOKENS, held_out_files)):
            if sources:
                output.say(f"Tokenizing {_named(sources)}.")
                write_tokens(corpus_lines(sources, options), tokenizer_of(model), folder / name)
                if (count := (folder / name).stat().st_size // 4) < recipe.length:
                    raise XLNetError(
                        f"{_named(sources)} has {count} tokens, but one row takes "
                        f"{recipe.length}. Give more text, or a smaller --length."
                    )

    with open_run(output, model, settings, tokenize) as run:
        if (result := run.progress.result) is not None:
            output.say(f"The run in {output.folder} has already finished.")
        else:
            corpus, held_out = _open_corpora(output.folder, bool(held_out_files), recipe)
            output.say(f"Training on {corpus.size:,} tokens.")
            result = train(
                Pretraining(model, corpus, held_out, recipe, schedule.seed), schedule, run
            )
            del corpus, held_out  # Windows cannot remove a mapped file
        for name in (TOKENS, HELD_OUT_TOKENS):
            (output.folder / name).unlink(missing_ok=True)
        return result


def _named(files: Sequence[Path]) -> str:
    return str(files[0]) + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")


def _open_corpora(folder: Path, has_held_out: bool, recipe: Recipe) -> tuple[Corpus, Corpus | None]:
    whole = Corpus.open(folder / TOKENS)
    if has_held_out:
        return whole, Corpus.open(folder / HELD_OUT_TOKENS)
    spared = min(int(whole.size * HELD_OUT_SHARE), MOST_HELD_OUT)
    if spared < recipe.length:
        return whole, None
    return Corpus.open(whole.path, 0, whole.size - spared), Corpus.open(
        whole.path, whole.size - spared
    )


class Pretraining:
    def __init__(
        self, model: Checkpoint, corpus: Corpus, held_out: Corpus | None, recipe: Recipe, seed: int
    ) -> None:
        self.tensors, self._recipe = dict(model.tensors), recipe
        self.memory: dict[str, Array] = {}
        self._config = replace(model.config, bi_data=recipe.bi_data)
        self._parameters = to_tree(model.config, model.tensors)
        self._rows = Rows(corpus, tokenizer_of(model), recipe)
        self._held_out = None
        if held_out:
            rows = min(recipe.batch_size, held_out.size // recipe.length)
            forwards = replace(recipe, bi_data=False, accumulate=1, batch_size=rows)
            self._held_out = Rows(held_out, tokenizer_of(model), forwards)
        if recipe.next_sentence:  # this head is trained and resumed, but is no part of the model
            shape = replace(model.config, head="sequence", labels=("random", "next"), n_layer=0)
            shape = replace(shape, vocab_size=1, summary_use_proj=True)
            head = to_tree(shape, initial_tensors(shape, rng_for(seed, "next sentence"))).head
            self.tensors |= dict(zip(JUDGE, leaves(head), strict=True))

    def parts(self, step: int, rng: np.random.Generator) -> Iterator[Part]:
        for part in range(self._recipe.accumulate):
            batch = self._rows.batch(step, part, rng)
            memory = self._recall(part)
            shown, run = self._keeping(batch.shown, memory), Run(rng=rng)
            arguments = self._parameters, self._config, shown, memory
            if self._recipe.next_sentence:
                judge = [self.tensors[name] for name in JUDGE]
                classifier = Classifier(Linear(*judge[:2]), Linear(*judge[2:]))
                done, djudge = with_next_sentence(
                    *arguments, batch.label_BP, classifier, batch.is_next_B, run
                )
                gradients = dict(zip(JUDGE, leaves(djudge), strict=True))
            else:
                loss = partial(cross_entropy, label=batch.label_BP)
                done, gradients = spec.loss_and_gradients(*arguments, None, loss, run), {}
            for depth, state_BMD in enumerate(done.memory.states_LBMD):
                self.memory[f"{part}.{depth}"] = state_BMD
            gradients |= to_tensors(self._config, done.gradients)
            targets = int((batch.label_BP != IGNORED).sum())
            yield Part(done.loss, gradients, targets, shown.token_BT.size)

    def held_out_loss(self) -> float | None:
        return self._measure(self._held_out, QUICK_TOKENS)[0] if self._held_out else None

    def report(self) -> Record:
        if not self._held_out:
            return {}
        loss, labels = self._measure(self._held_out, self._held_out.corpus.size)
        count_V = self._rows.corpus.counts(self._config.vocab_size) + 1
        return {
            "held_out_loss": loss,
            "unigram_loss": float(-np.log(count_V / count_V.sum()) @ labels / labels.sum()),
            "held_out_targets": int(labels.sum()),
        }

    def _recall(self, part: int) -> Memory | None:
        if f"{part}.0" not in self.memory:
            return None
        states = tuple(self.memory[f"{part}.{depth}"] for depth in range(self._config.n_layer))
        return Memory(states, np.ones(states[0].shape[:2], bool))

    def _keeping(self, shown: Segment, memory: Memory | None) -> Segment:
        recipe = self._recipe
        if not recipe.mem_len:
            return shown
        held = memory.real_BM.shape[1] if memory else 0
        return replace(shown, keep=kept_keys(held, recipe.length, recipe.mem_len, recipe.reuse_len))

    def _measure(self, rows: Rows, tokens: int) -> tuple[float, Array]:
        """The mean loss on about this much text, and how often each token was a target.

        The targets are the same at every call and under every seed.
        """
        config, p = replace(self._config, bi_data=False), self._parameters
        stride = rows.recipe.batch_size * rows.recipe.reuse_len
        total, label_count_V, memory = 0.0, np.zeros(config.vocab_size), None
        for step in range(max(min(tokens, rows.corpus.size) // stride, 1)):
            batch = rows.batch(step, 0, rng_for(step, "held out"))
            shown = self._keeping(batch.shown, memory)
            h_BPD, memory, _ = backbone(p.backbone, config, shown, memory, Run())
            (logits_BPV,), _ = spec.head(p, config, h_BPD, spec.real_rows(shown), None, Run())
            labels = batch.label_BP[batch.label_BP != IGNORED]
            total += cross_entropy(logits_BPV, batch.label_BP)[0] * labels.size
            label_count_V += np.bincount(labels, minlength=config.vocab_size)
        return total / float(label_count_V.sum()), label_count_V
