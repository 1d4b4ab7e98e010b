"""distill(): from a trained model and unlabelled text to a smaller model that answers alike."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from statistics import median
from typing import Any

import torch
from torch import nn

from minibert.base.files import PathLike
from minibert.base.options import check_positive, choose_device
from minibert.base.settings import check_choice
from minibert.base.terminal import table
from minibert.data.batches import Batch, collate, sorted_batches
from minibert.data.columns import Choice
from minibert.data.labelled import read_annotated, task_of_layout
from minibert.data.lines import Source
from minibert.data.memory import Data, text_sources
from minibert.data.tables import Layout
from minibert.data.texts import read_texts
from minibert.errors import FileFormatError, InputError
from minibert.family.auto import load_as
from minibert.tasks.task import check_max_length
from minibert.tokenizer import AutoTokenizer, Tokenizer
from minibert.training.finetuning import OBJECTIVES
from minibert.training.imitation import Imitation, Row, agreement, answers_of
from minibert.training.loop import seeding, train_and_save
from minibert.training.objective import SAMPLE_SIZE, seeded
from minibert.training.recipe import DISTILLING_DEFAULTS, Recipe
from minibert.training.run import Epoch, Run
from minibert.training.start import Given, Start, trained_for
from minibert.training.student import cut_student, student_config

HELD_OUT_SHARE = 0.05
CUTTING_TOKENS = 8192  # that the feed-forward units are judged on
# Unless told, it trains for as many epochs as make this many tokens × the student's parameters.
WORK = 3e13
MOST_EPOCHS = 50
TIMINGS = 3


@dataclass(frozen=True)
class Distillation:
    """Print it for a summary."""

    parameters: int
    teacher_parameters: int
    speedup: float  # of the task's call on the held-out texts, with both models in float32
    agreement: float  # with the teacher, on those texts
    measure: str  # what `agreement` is
    held_out: int  # how many texts those are
    history: list[Epoch]

    def __str__(self) -> str:
        ours, theirs = (
            f"{x / 1e6:.1f} million" for x in (self.parameters, self.teacher_parameters)
        )
        return table(
            [
                ("size", f"{ours} parameters; the teacher has {theirs}"),
                ("speed", f"{self.speedup:.2f}× the teacher's, both in float32"),
                (
                    "agreement",
                    f"{self.agreement:.4f} ({self.measure}, {self.held_out:,} unseen texts)",
                ),
            ]
        )


def distill(
    model: Given,
    train: Data,
    output: PathLike,
    *,
    tokenizer: Tokenizer | None = None,
    layers: int | None = None,
    intermediate_size: int | None = None,
    student: PathLike | None = None,
    eval: Data | None = None,
    task: str | None = None,
    column: Choice = None,
    pair_column: Choice = None,
    header_line: int | None = None,
    quotes: str | None = None,
    separator: str | None = None,
    encoding: str = "utf-8",
    device: str | torch.device | None = None,
    resume: bool = False,
    overwrite: bool = False,
    on_epoch: Callable[[Epoch], object] | None = None,
    **settings: Any,
) -> Distillation:
    """Train a student to imitate `model`, and save it to `output`. `settings` are Recipe's.

    The student is cut from the teacher, unless `student` names a checkpoint to start from.
    """
    recipe = Recipe(**DISTILLING_DEFAULTS | settings)
    choose_device(device)
    check_positive(layers=layers, intermediate_size=intermediate_size)
    if student is not None and (layers or intermediate_size):
        raise InputError("a named student has its own sizes; give either --student or the sizes")
    sources = text_sources(train, "train", encoding)
    held_out_sources = [] if eval is None else text_sources(eval, "eval", encoding)
    run = Run(output, resume, overwrite, on_epoch, sources + held_out_sources)
    task = task or trained_for(model)
    check_choice("task", task, tuple(OBJECTIVES))
    columns = column, pair_column, Layout(header_line, quotes, separator)
    rows, held_out = _split(*(_read(x, task, *columns) for x in (sources, held_out_sources)))

    with seeding(recipe.seed):
        teacher = Start.of_task(OBJECTIVES[task].task_class, model, tokenizer)
        teacher.check_is_plain()
        if teacher.model.loaded_from == run.folder.resolve():
            raise InputError("the student would replace its teacher; choose another --output")
        reader: Any = teacher.task
        check_max_length(recipe.max_length, teacher.model)
        reader.max_length = recipe.max_length or reader.max_length
        config = student_config(teacher.model.config, layers, intermediate_size)
        teacher.model.to(chosen := teacher.device(device))
        objective = Imitation(reader, rows, held_out)
        if student is None:
            small = cut_student(teacher.merged(), config, _sample(objective, chosen))
        else:
            small = _named_student(student, teacher)
        for module in small.modules():
            if isinstance(
                module, nn.Dropout
            ):  # the noise is in the text; the config keeps its rate
                module.p = 0.0
        if student is None:  # or the words that the text lacks would fall out of step
            small.base_model.embeddings.requires_grad_(False)
        if "epochs" not in settings:
            tokens = sum(len(example.window.input_ids) for example in objective.all_examples)
            epochs = WORK / (tokens * small.num_parameters(exclude_embeddings=True))
            recipe = replace(recipe, epochs=min(math.ceil(epochs), MOST_EPOCHS))
        name = f"{student or 'a student'} of {teacher.origin}"
        start = Start(small, teacher.tokenizer, name, reader)
        facts = [
            ("task", task),
            ("texts", f"{len(rows):,} to train on, {len(held_out):,} held out"),
            ("teacher", _sizes(teacher.model)),
            ("student", _sizes(small)),
            ("epochs", recipe.epochs),
        ]
        history = train_and_save(start, objective, recipe, run, chosen, table(facts))
    saved = load_as(reader.model_class, output).to(chosen)
    return _compare(objective, saved, history)


def _read(
    sources: Sequence[Source], task: str, column: Choice, pair_column: Choice, layout: Layout
) -> list[Row]:
    """Distinct texts or pairs. The labels of a labelled file are not read."""
    rows: dict[Row, None] = {}
    for source in sources:
        found: list[Row]
        laid_out_for = task_of_layout(source) if source.is_file else None
        if laid_out_for:
            annotated = read_annotated(source, laid_out_for)
            found = [x[:2] if laid_out_for == "qa" else (" ".join(x.words),) for x in annotated]
        else:
            texts = read_texts(
                source, column, pair_column, layout, "always" if task == "qa" else "maybe"
            )
            found = [(a,) if b is None else (a, b) for _, a, b in texts]
        if task in ("ner", "embedding"):  # these read one text at a time
            found = [(text,) for row in found for text in row]
        found = [row for row in found if all(map(str.strip, row))]
        if not found:
            raise FileFormatError(f"{source} has no text; add some")
        rows |= dict.fromkeys(found)
    return list(rows)


def _split(rows: list[Row], held_out: list[Row]) -> tuple[list[Row], list[Row]]:
    if len(set(map(len, rows + held_out))) > 1:
        raise FileFormatError("some of the texts are pairs and some are not; make them alike")
    count = min(math.ceil(HELD_OUT_SHARE * len(rows)), SAMPLE_SIZE)
    held_out = held_out or seeded().sample(rows, count)
    unseen = set(held_out)
    if not (rows := [row for row in rows if row not in unseen]):
        raise FileFormatError("no text is left beside what is held out; add more")
    return rows, held_out


def _sample(objective: Imitation, device: torch.device) -> Iterator[Batch]:
    windows = [each.window for each in objective.examples(0, 0, range(CUTTING_TOKENS // 8))]
    lengths = [len(window.input_ids) for window in windows]
    lengths = lengths[: 1 + sum(total < CUTTING_TOKENS for total in accumulate(lengths))]
    for numbers in sorted_batches(lengths, 1024):
        yield collate([windows[number] for number in numbers], device)


def _named_student(name: PathLike, teacher: Start) -> Any:
    """Any checkpoint that reads the teacher's ids. Its head is new unless it has the same one."""
    task: Any = teacher.task
    if AutoTokenizer.from_pretrained(name).get_vocab() != teacher.tokenizer.get_vocab():
        raise InputError(f"{name} has another vocabulary than the teacher; choose one with its own")
    own = task.config
    head = {"id2label": own.id2label, "problem_type": own.problem_type}
    model = load_as(task.model_class, name, **head, ignore_mismatched_sizes=True)
    model.config.extras |= {
        k: x for k, x in own.extras.items() if k.startswith(("sentence_", "sbert"))
    }
    if model.num_parameters() >= teacher.model.num_parameters():
        raise InputError(f"{name} is no smaller than its teacher; choose a smaller student")
    if hasattr(task, "pooling") and model.config.hidden_size != own.hidden_size:
        raise InputError(f"{name} cannot give vectors of {own.hidden_size}; choose one as wide")
    if model.config.longest_input < task.windower().max_length:
        raise InputError(f"{name} reads {model.config.longest_input} tokens; lower --max-length")
    return model


def _sizes(model: Any) -> str:
    config = model.config
    return (
        f"{config.num_hidden_layers} layers, hidden size {config.hidden_size}, "
        f"intermediate size {config.intermediate_size}"
    )


def _compare(objective: Imitation, student: Any, history: list[Epoch]) -> Distillation:
    """The two take turns, so that a busy machine slows both. The first turn warms them up."""
    models, rows = (student, objective.task.plain_model), objective.held_out
    tasks = list(map(objective.fast, models))
    score, measure = agreement(objective.task, *(answers_of(task, rows) for task in tasks))
    timed = rows[: max(len(rows) // TIMINGS, 256)]

    def seconds(task: Any) -> float:
        began = time.perf_counter()
        answers_of(task, timed)
        return time.perf_counter() - began

    speedup = median(seconds(tasks[1]) / seconds(tasks[0]) for _ in range(TIMINGS))
    ours, theirs = (model.num_parameters() for model in models)
    return Distillation(ours, theirs, speedup, score, measure, len(rows), history)
