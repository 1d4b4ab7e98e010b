"""How BERT itself was trained: guess hidden words, and tell whether one text follows another."""

import math
import random
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from minibert.base.defaults import BERT
from minibert.base.files import PathLike
from minibert.base.options import choose_device
from minibert.config import BertConfig
from minibert.data.memory import Data, text_sources
from minibert.data.metrics import Metrics
from minibert.data.windows import Windower
from minibert.errors import InputError
from minibert.family.auto import AutoConfig, AutoModelForMaskedLM, AutoModelForPreTraining
from minibert.heads import IGNORE, BertForPreTraining, BertWithWordHead, cross_entropy
from minibert.speed import optimize
from minibert.tasks.task import check_max_length, check_vocabulary_fits
from minibert.tokenizer import AutoTokenizer, Tokenizer
from minibert.training.corpus import Corpus
from minibert.training.loop import seeding, train_and_save
from minibert.training.objective import (
    SAMPLE_SIZE,
    Example,
    Forward,
    Objective,
    seeded,
    share,
    to_batch,
)
from minibert.training.recipe import PRETRAINING_DEFAULTS, Recipe
from minibert.training.run import Epoch, Run
from minibert.training.start import Given, Start, is_name

CHOSEN_SHARE = 0.15
PRETRAINING_LENGTH = 128  # as in nine tenths of the paper's steps
FOLLOWS, IS_RANDOM = 0, 1


def mask_tokens(
    ids: list[int], tokenizer: Tokenizer, rng: random.Random, whole_words: bool = False
) -> tuple[list[int], list[int]]:
    """Choose 15% of a row's tokens to guess. Return the row as BERT sees it, and the labels."""
    special = set(tokenizer.all_special_ids)
    units = (
        tokenizer.splitter().word_slices(ids)
        if whole_words
        else [slice(at, at + 1) for at in range(len(ids))]
    )
    units = [unit for unit in units if ids[unit.start] not in special]
    budget = max(1, round(CHOSEN_SHARE * sum(unit.stop - unit.start for unit in units)))
    seen, labels = list(ids), [IGNORE] * len(ids)
    for unit in rng.sample(units, len(units)):
        if unit.stop - unit.start > budget:
            continue
        budget -= unit.stop - unit.start
        labels[unit] = ids[unit]
        # Later tasks have no [MASK]. So that BERT must think about every token, a tenth of the
        # chosen ones become a random token, and a tenth stay as they are.
        fate = rng.random()
        for at in range(unit.start, unit.stop):
            if fate < 0.8:
                seen[at] = tokenizer.mask_token_id
            elif fate < 0.9:
                seen[at] = rng.randrange(len(tokenizer))
    return seen, labels


class Pretraining(Objective):
    main_metric = "masked_loss"

    def __init__(
        self,
        corpus: Corpus,
        held_out: Corpus | None,
        windower: Windower,
        whole_words: bool,
        pairs: bool = True,
    ) -> None:
        """Without `pairs`, for a model with no next-sentence head, a row is one chunk."""
        self.pairs = pairs
        self.metric_names = ["masked_loss", "masked_accuracy", *["next_sentence_accuracy"] * pairs]
        self.corpus, self.size = corpus, len(corpus)
        self.scored, self.scored_on = (corpus, "train") if held_out is None else (held_out, "eval")
        self.windower, self.whole_words = windower, whole_words

    @property
    def fingerprint(self) -> str:
        return f"{self.corpus.fingerprint}, whole words: {self.whole_words}"

    def scored_fingerprint(self) -> str:
        return self.scored.fingerprint

    def examples(self, seed: int, epoch: int, places: range) -> list[Example]:
        return [
            self.example(
                self.corpus, shuffled(place, self.size, seed, epoch), seeded(seed, epoch, place)
            )
            for place in places
        ]

    def example(self, corpus: Corpus, index: int, rng: random.Random) -> Example:
        texts, targets = self._pair(corpus, index, rng) if self.pairs else ([corpus[index].ids], {})
        window = self.windower.row(*texts)
        seen, labels = mask_tokens(window.input_ids, self.windower.tokenizer, rng, self.whole_words)
        return Example(window._replace(input_ids=seen), targets, labels)

    @staticmethod
    def _pair(
        corpus: Corpus, index: int, rng: random.Random
    ) -> tuple[list[list[int]], dict[str, Any]]:
        """Cut a chunk in two, at a line if it can. Half of the time, swap the second part."""
        chunk = corpus[index]
        cut = (
            rng.choice(chunk.breaks) if chunk.breaks else rng.randint(1, max(len(chunk.ids) - 1, 1))
        )
        first, second, label = chunk.ids[:cut], chunk.ids[cut:], FOLLOWS
        if not second or rng.random() < 0.5:
            for _ in range(10):  # from another document, if there is one to be found
                other = corpus[(index + rng.randrange(1, len(corpus))) % len(corpus)]
                if other.document != chunk.document:
                    break
            # Alike in length, and starting at a line if the true part did, so neither tells.
            wanted = max(len(second), 1)
            starts = [0, *other.breaks] if chunk.breaks else range(len(other.ids))
            start = rng.choice([at for at in starts if at + wanted <= len(other.ids)] or [0])
            second, label = other.ids[start : start + wanted], IS_RANDOM
        return [first, second], {"next_sentence_label": label}

    def loss(self, forward: Forward, part: list[Example], whole: list[Example]) -> Tensor:
        """The sum of two means, one over the chosen tokens and one over the rows."""
        batch = to_batch(part)
        follows = batch.pop("next_sentence_label", None)
        out = forward(**batch, predict_at=batch["labels"] != IGNORE)
        loss = out.loss * share(part, whole)
        if follows is None:
            return loss
        logits = out.seq_relationship_logits
        return loss + cross_entropy(logits, follows.to(logits.device)) * len(part) / len(whole)

    @torch.no_grad()
    def evaluate(self, model: Any) -> Metrics:
        """Only on tokens that are truly hidden, beside a guess from word frequencies alone."""
        model = optimize(model)
        indices = seeded().sample(range(len(self.scored)), min(SAMPLE_SIZE, len(self.scored)))
        examples = [self.example(self.scored, index, seeded(index)) for index in indices]
        frequency_logits = (
            torch.from_numpy(np.log(self.corpus.counts + 1.0)).float().to(model.device)
        )
        values: dict[str, list[float]] = {}
        for at in range(0, len(examples), 32):
            batch = to_batch(examples[at : at + 32], model.device)
            labels, follows = batch.pop("labels"), batch.pop("next_sentence_label", None)
            hidden = (batch["input_ids"] == self.windower.tokenizer.mask_token_id) & (
                labels != IGNORE
            )
            out, right = model(**batch, predict_at=hidden), labels[hidden]
            measured = {
                "masked_loss": nn.functional.cross_entropy(out[0], right, reduction="none"),
                "masked_accuracy": out[0].argmax(dim=1) == right,
                "baseline_loss": -frequency_logits.log_softmax(dim=0)[right],
                "baseline_accuracy": frequency_logits.argmax() == right,
            }
            if follows is not None:
                guesses = out.seq_relationship_logits.argmax(dim=1)
                measured["next_sentence_accuracy"] = guesses == follows
            for name, each in measured.items():
                values.setdefault(name, []).extend(each.tolist())
        return {name: sum(each) / max(len(each), 1) for name, each in values.items()}


def shuffled(place: int, size: int, *keys: int) -> int:
    """Where a place goes in a shuffle of range(size) that is never held in memory."""
    rng = seeded(*keys)
    stride = rng.randrange(size // 3, size - size // 3)
    while math.gcd(stride, size) != 1:  # only then does stepping by it visit every place
        stride += 1
    return (rng.randrange(size) + stride * place) % size


def pretrain(
    train: Data,
    output: PathLike,
    *,
    model: Given | None = None,
    tokenizer: Tokenizer | None = None,
    config: BertConfig | None = None,
    eval: Data | None = None,
    whole_words: bool = False,
    encoding: str = "utf-8",
    device: str | torch.device | None = None,
    resume: bool = False,
    overwrite: bool = False,
    on_epoch: Callable[[Epoch], object] | None = None,
    **settings: Any,
) -> list[Epoch]:
    """Go on training `model` on plain text. With a `config`, start from random weights instead,
    and take at most the tokenizer from `model`. `settings` are Recipe's."""
    recipe = Recipe(**{**PRETRAINING_DEFAULTS, **settings})
    choose_device(device)
    sources = text_sources(train, "train", encoding)
    held_out_sources = [] if eval is None else text_sources(eval, "eval", encoding)
    run = Run(output, resume, overwrite, on_epoch, sources + held_out_sources)

    with seeding(recipe.seed), ExitStack() as files:
        start = _start(model, tokenizer, config)
        bert, tokenizer = start.model, start.tokenizer
        pairs = isinstance(bert, BertForPreTraining)
        check_vocabulary_fits(bert, tokenizer)
        check_max_length(recipe.max_length, bert)
        length = recipe.max_length or min(PRETRAINING_LENGTH, bert.config.longest_input)
        if bert.loaded_from is None:  # the later positions stay random, so tasks must not use them
            tokenizer.model_max_length = length
        run.folder.mkdir(parents=True, exist_ok=True)
        windower = Windower(tokenizer, length)
        room = length - tokenizer.num_special_tokens_to_add(pairs)
        corpus, *held_out = (
            files.enter_context(closing(Corpus(each, tokenizer, room, run.folder)))
            for each in (sources, held_out_sources)
            if each
        )
        objective = Pretraining(corpus, next(iter(held_out), None), windower, whole_words, pairs)
        return train_and_save(start, objective, recipe, run, start.device(device))


def _start(given: Any, tokenizer: Tokenizer | None, config: BertConfig | None) -> Start:
    if given is None and tokenizer is not None and config is None:
        raise InputError("a tokenizer needs a model; give config= for random weights, or model=")
    if given is None:
        given = BERT if tokenizer is None else "random weights"
    if not is_name(given):
        start = Start.of_object(given, tokenizer)
        if config is not None or not isinstance(start.model, BertWithWordHead):
            raise InputError("pass a model for masked words or for pre-training, and no config")
        start.prepare_to_train()
        return start
    if (
        config is None
        and (Path(given) / "vocab.txt").exists()
        and not (Path(given) / "config.json").exists()
    ):
        raise InputError(f"{given} holds only a vocabulary; add --from-scratch, or the sizes")
    tokenizer = tokenizer or AutoTokenizer.from_pretrained(given)
    is_bert = (config or AutoConfig.from_pretrained(given)).stock_type() == "bert"
    kind = AutoModelForPreTraining if is_bert else AutoModelForMaskedLM
    if config is None:
        model = kind.from_pretrained(given, new_head=True)
    else:
        model = kind.from_config(
            config, vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id
        )
    start = replace(Start.of_object(model, tokenizer), given=given)
    start.prepare_to_train()
    return start
