"""`pretrain`: from a corpus and options to a run, whose rows each keep their memory."""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..call.checks import check_size
from ..checkpoint.config import ModelConfig
from ..checkpoint.contents import Checkpoint
from ..checkpoint.initial import initial_tensors
from ..checkpoint.names import to_tree
from ..errors import XLNetError, option_name
from ..options import as_keywords, bool_option, function_option
from ..spec.arrays import Array, leaves
from ..spec.losses import IGNORED
from ..spec.memory import Memory, kept_keys
from ..text.readers import ReadOptions
from .data.corpus import Corpus, CorpusSource, write_ids, write_tokens
from .data.pretraining_rows import (
    ByLength,
    Passages,
    Recipe,
    Rows,
    Sampler,
    Sequences,
    TwoSegments,
    recipe_for,
)
from .held_out import Validation
from .initial_model import ModelOptions, language_model, model_settings, rng_for, starting_point
from .loop import Part, Record, Schedule
from .numpy_trainer import NumpyTrainer
from .options import TrainingOptions
from .run_folder import Progress, RunFolder, RunOptions, Trained, launched, open_run
from .sizes import size_for
from .train import train
from .trainer import NEXT_SENTENCE_HEAD, Batch, NewTrainer, Trainer

QUICK_TOKENS = 4096  # of the held-out text, for the log


class CorpusBatches:
    def __init__(self, config: ModelConfig, rows: Rows, held_out: Rows | None) -> None:
        self.accumulate = rows.recipe.accumulate
        self.memory: dict[str, Array] = {}
        self._config, self._rows, self._held_out = config, rows, held_out

    def parts(self, step: int, batch: int, rng: np.random.Generator) -> Iterator[Part]:
        rows = self._rows.batch(step, batch, rng)

        def run(trainer: Trainer, share: float, rng: np.random.Generator | None) -> float:
            loss, memory = self._pass(trainer, rows, self._recall(batch), share, rng)
            for depth, state_BMD in enumerate(memory.states_LBMD if memory else ()):
                self.memory[f"{batch}.{depth}"] = state_BMD
            return loss

        if targets := int((rows.label != IGNORED).sum()):
            yield Part(run, targets, int(rows.segment.real_BT.sum()))

    def small_parts(self) -> Iterator[Part]:
        rows = self._rows.first_rows(rng_for(0, "first rows"))
        yield Part(lambda trainer, share, rng: trainer.run(rows, None, share, rng).loss, 1, 1)

    def start(self, trainer: Trainer, _: Record) -> Record:
        return {"held_out_loss": self.report(trainer)["held_out_loss"]}

    def check(self, trainer: Trainer) -> Record:
        rows = self._held_out
        return {"loss": self._measure(trainer, rows, QUICK_TOKENS)[0]} if rows else {}

    def probe(self, held_out: bool) -> list[float]:
        """The targets and the orders of the first batch, as one number."""
        rows = self._held_out if held_out else self._rows
        segment = rows.batch(0, 0, rng_for(0, "probe")).segment if rows else None
        drawn = (segment.token_BT, segment.target_BP, segment.order_BTT) if segment else ()
        return [float(zlib.crc32(b"".join(x.astype("<i4").tobytes() for x in drawn)))]

    def report(self, trainer: Trainer | None) -> Record:
        if not (self._held_out and trainer):
            return {}
        loss, labels = self._measure(trainer, self._held_out, self._held_out.corpus.size)
        count_V = self._rows.corpus.counts(self._config.vocab_size) + 1
        return {
            "held_out_loss": loss,
            "unigram_loss": float(-np.log(count_V / count_V.sum()) @ labels / labels.sum()),
            "held_out_targets": int(labels.sum()),
        }

    def _recall(self, batch: int) -> Memory | None:
        if not self._rows.recipe.mem_len or f"{batch}.0" not in self.memory:
            return None
        states = tuple(self.memory[f"{batch}.{depth}"] for depth in range(self._config.n_layer))
        return Memory(states, np.ones(states[0].shape[:2], bool))

    def _pass(
        self,
        trainer: Trainer,
        rows: Batch,
        memory: Memory | None,
        share: float,
        rng: np.random.Generator | None,
    ) -> tuple[float, Memory | None]:
        recipe = self._rows.recipe
        if recipe.mem_len:
            held = memory.real_BM.shape[1] if memory else 0
            keep = kept_keys(held, recipe.length, recipe.mem_len, recipe.reuse_len)
            rows = replace(rows, segment=replace(rows.segment, keep=keep))
        outcome = trainer.run(rows, memory, share, rng)
        return outcome.loss, outcome.memory if recipe.mem_len else None

    def _measure(self, trainer: Trainer, rows: Rows, tokens: int) -> tuple[float, Array]:
        """The mean loss on about this much text, and how often each token was a target.

        The targets are the same at every call and under every seed.
        """
        places = min(tokens, rows.corpus.size) * rows.extent // rows.corpus.size
        total, label_count_V, memory = 0.0, np.zeros(self._config.vocab_size), None
        for step in range(max(places // (rows.recipe.batch_size * rows.stride), 1)):
            batch = rows.batch(step, 0, rng_for(step, "held out"))
            if (labels := batch.label[batch.label != IGNORED]).size:
                loss, memory = self._pass(trainer, batch, memory, 0, None)
                total += loss * labels.size
                label_count_V += np.bincount(labels, minlength=len(label_count_V))
        return float(total / label_count_V.sum()), label_count_V


TOKENS, HELD_OUT_TOKENS = "corpus.tokens", "held_out.tokens"
HELD_OUT_SHARE, MOST_HELD_OUT = 0.02, 50_000  # of the corpus, when no other text is given


@dataclass(frozen=True, kw_only=True)
class PretrainOptions(Recipe, TrainingOptions):
    ids: bool = bool_option(False, "each line is a sequence of ids, such as 17 4 250")
    sampler: Sampler | None = function_option(
        "(ids, rng) gives the positions to predict, in their order"
    )
    eval_sampler: Sampler | None = function_option(
        "for the held-out loss (default: the training's)"
    )


@as_keywords(PretrainOptions)
def pretrain(corpus: Any, options: PretrainOptions) -> Trained:
    """Train a language model, and save it in `out`.

    `corpus` and the held-out `eval` are files, folders, a DataFrame, or a list of lines of text.
    They may also be sequences of ids, for which the model needs no tokenizer. Without `eval`, the
    corpus's last 2% is held out. docs/training.md explains the options.
    """
    return Trained.of(options, run_pretraining(NumpyTrainer, corpus, options))


def run_pretraining(new_trainer: NewTrainer, data: Any, options: PretrainOptions) -> Progress:
    model_options = options.part(ModelOptions)
    reading = options.part(ReadOptions)
    sampler = options.sampler
    corpus = CorpusSource.of(data, "corpus", reading)
    held_out = None if options.eval is None else CorpusSource.of(options.eval, "eval", reading)
    ids = options.ids or corpus.holds_ids
    inputs = [*corpus.paths, *(held_out.paths if held_out else ()), *model_options.inputs]
    with launched(options, options.accumulate, inputs) as launch:
        output, ranks, accumulate = launch
        if inside := [
            p for p in corpus.paths if Path(output.out).resolve().is_relative_to(p.resolve())
        ]:
            raise XLNetError(
                f"{option_name('out')} is inside the corpus {inside[0]}. Choose another folder."
            )
        if (
            ids
            and model_options.is_sized
            and not model_options.vocab_size
            and model_options.tokenizer is None
        ):
            given_ids = (t for source in (corpus, held_out) if source for t in source.sequences())
            model_options = replace(
                model_options, vocab_size=max((int(t.max()) for t in given_ids), default=0) + 1
            )
        start = starting_point(model_options, None if ids else corpus.lines, output)
        size = size_for(start.config, model_options.size)
        recipe = recipe_for(options, start.config, size, accumulate, ids=ids)
        if recipe.objective == "mlm" and start.tokenizer is None:
            raise XLNetError(
                "The objective mlm needs a tokenizer's mask token. Pass "
                f"{option_name('tokenizer')}, or use plm."
            )
        rate = size.learning_rate if model_options.source is None else size.finetuning_learning_rate
        schedule = options.part(Schedule, steps=size.steps, learning_rate=rate)
        model = language_model(
            start, model_options, recipe.objective, recipe.mem_len, schedule.seed
        )
        targets = round(recipe.target_share * recipe.length)
        check_size(model.config, recipe.batch_size, recipe.length, targets, recipe.mem_len)
        settings = {
            "the corpus's hash": corpus.digest(),
            "the held-out text's hash": (held_out or CorpusSource("", reading)).digest(),
            "ids": ids,
            "sampler": getattr(sampler, "__name__", type(sampler).__name__) if sampler else None,
            **({"eval_sampler": "the user's"} if options.eval_sampler else {}),
            **asdict(reading),
            **asdict(recipe),
            **asdict(schedule),
            **model_settings(model, start, model_options),
        }
        sources = {TOKENS: corpus} | ({HELD_OUT_TOKENS: held_out} if held_out else {})
        tokenize = partial(_write_corpora, sources, model, recipe, ids, output)
        with open_run(output, model, settings, ranks, tokenize) as run:
            if (progress := run.progress).result is None:
                kind = Sequences if ids else TwoSegments if model.config.has_memory else Passages
                with _job(kind, output, model, recipe, options) as job:
                    progress = _train(job, new_trainer, schedule, run, recipe, options)
            if ranks.leads and run.progress.result is not None:
                for name in sources:
                    (output.folder / name).unlink(missing_ok=True)
            return progress


def _train(
    job: CorpusBatches,
    new_trainer: NewTrainer,
    schedule: Schedule,
    run: RunFolder,
    recipe: Recipe,
    options: PretrainOptions,
) -> Progress:
    for name in options.given().keys() & {"sampler", "eval_sampler"}:
        run.check_function(name, partial(job.probe, name == "eval_sampler"))
    weights = run.model.tensors
    if recipe.next_sentence:
        weights = weights | _next_sentence_head(run.model.config, schedule.seed)
    validation = Validation(job.check, job.report, job.start)
    return train(job, weights, new_trainer, schedule, run, validation)


def _write_corpora(
    sources: dict[str, CorpusSource],
    model: Checkpoint,
    recipe: Recipe,
    ids: bool,
    output: RunOptions,
    folder: Path,
) -> None:
    for name, source in sources.items():
        if ids:
            write_ids(source.sequences(model.config.vocab_size), recipe.length, folder / name)
        else:
            assert model.tokenizer is not None
            output.say(f"Tokenizing {source.name}.")
            write_tokens(source.lines(), model.tokenizer, folder / name).require(source.name)
        if (count := (folder / name).stat().st_size // 4) < (1 if ids else recipe.length):
            raise XLNetError(
                f"{source.name} has {count} tokens, but one row takes {recipe.length}. Give more, "
                f"or a smaller {option_name('length')}."
            )


@contextmanager
def _job(
    kind: type[Rows],
    output: RunOptions,
    model: Checkpoint,
    recipe: Recipe,
    options: PretrainOptions,
) -> Iterator[CorpusBatches]:
    with ExitStack() as files:

        def opened(name: str, start: int = 0, stop: int | None = None) -> Corpus:
            return files.enter_context(closing(Corpus.open(output.folder / name, start, stop)))

        corpus, held_out, measured = opened(TOKENS), None, None
        spared = min(int(corpus.size * HELD_OUT_SHARE), MOST_HELD_OUT)
        if (output.folder / HELD_OUT_TOKENS).exists():
            held_out = opened(HELD_OUT_TOKENS)
        elif spared >= recipe.length:
            cut = corpus.size - spared
            if kind is Sequences:  # between two of them
                cut += int(corpus.read(cut, recipe.length, 1)[1].argmax())
            corpus, held_out = opened(TOKENS, 0, cut), opened(TOKENS, cut)
        output.say(f"Training on {corpus.size:,} tokens.")
        if held_out:
            count = max(min(recipe.batch_size, held_out.size // recipe.length), 1)
            plain = replace(
                recipe, bi_data=False, next_sentence=False, accumulate=1, batch_size=count
            )
            measured = kind(held_out, model, plain, options.eval_sampler or options.sampler)
        arguments = corpus, model, recipe, options.sampler
        rows = ByLength(*arguments, options.seed) if kind is Sequences else kind(*arguments)
        yield CorpusBatches(model.config, rows, measured)


def _next_sentence_head(config: ModelConfig, seed: int) -> dict[str, Array]:
    shape = replace(config, head="sequence", labels=("random", "next"), n_layer=0)
    shape = replace(shape, vocab_size=1, summary_use_proj=True)
    head = to_tree(shape, initial_tensors(shape, rng_for(seed, "next sentence"))).head
    return dict(zip(NEXT_SENTENCE_HEAD, leaves(head), strict=True))
