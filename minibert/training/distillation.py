"""distill(): from a trained model and unlabelled text to a smaller model that answers alike."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from minibert.base.checkpoint import read_weights
from minibert.base.files import PathLike
from minibert.base.options import check_positive, choose_device
from minibert.base.settings import check_choice
from minibert.base.terminal import table
from minibert.data.columns import Choice
from minibert.data.memory import IN_DOUBT, LABELLED, PAIRS, Data, text_sources
from minibert.data.tables import Layout
from minibert.data.texts import Row, read_unlabelled
from minibert.errors import FileFormatError, InputError
from minibert.tasks.classifier import Classifier
from minibert.tasks.task import check_max_length
from minibert.tokenizer import Tokenizer
from minibert.training.comparison import Distillation, compare
from minibert.training.loop import seeding, train_and_save
from minibert.training.objective import SAMPLE_SIZE, seeded
from minibert.training.objectives import OBJECTIVES
from minibert.training.objectives.imitation import Imitation
from minibert.training.recipe import DISTILLING_DEFAULTS, Recipe
from minibert.training.run import Epoch, Run
from minibert.training.start import Given, Start, is_name, trained_for
from minibert.training.student import cut_student, named_student, sample_batches, student_config

HELD_OUT_SHARE = 0.05
# Unless told, it trains for as many epochs as make this many tokens × the student's parameters.
WORK = 2e13
MOST_EPOCHS = 30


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
    if is_name(model) and Path(str(model)).resolve() == Path(output).resolve():
        raise InputError("the student would replace its teacher; choose another --output")
    task = task or trained_for(model)
    check_choice("task", task, tuple(OBJECTIVES))
    cells = {"qa": PAIRS, "embedding": PAIRS, "ner": LABELLED}.get(task, IN_DOUBT)
    sources = text_sources(train, "train", encoding, cells)
    held_out_sources = [] if eval is None else text_sources(eval, "eval", encoding, cells)
    run = Run(output, resume, overwrite, on_epoch, sources + held_out_sources)
    columns = column, pair_column, Layout(header_line, quotes, separator)
    rows, held_out = _split(
        *(read_unlabelled(x, task, *columns) for x in (sources, held_out_sources))
    )

    with seeding(recipe.seed):
        teacher = Start.of_task(OBJECTIVES[task].task_class, model, tokenizer)
        teacher.check_is_plain()
        reader: Any = teacher.task
        if isinstance(reader, Classifier) and reader.is_cross_encoder and len(rows[0]) == 1:
            raise InputError("this teacher scores pairs; give a table with two columns of texts")
        check_max_length(recipe.max_length, teacher.model)
        reader.max_length = recipe.max_length or reader.max_length
        teacher.model.to(chosen := teacher.device(device))
        if student is None:
            config = student_config(teacher.model.config, layers, intermediate_size)
        else:
            small = named_student(student, teacher)
        objective = Imitation(reader, rows, held_out, recipe)
        if student is None:
            sample = sample_batches([each.window for each in objective.all_examples], chosen)
            small = cut_student(teacher.merged(), config, sample)
            # Frozen, or the words that the text lacks would fall out of step with the rest.
            small.base_model.embeddings.requires_grad_(False)
        for module in small.modules():  # the noise is in the text; the config keeps its rates
            if isinstance(module, nn.Dropout):
                module.p = 0.0
        recipe = replace(recipe, **_fitted_settings(objective, small) | settings)
        name = f"{student or 'a student'} of {teacher.origin}"
        start = Start(small, teacher.tokenizer, name, reader)
        facts = [
            ("task", task),
            (
                "pairs" if rows[0][1:] else "texts",
                f"{len(rows):,} to train on, {len(held_out):,} held out",
            ),
            ("teacher", _sizes(teacher.model)),
            ("student", _sizes(small)),
            ("epochs", f"{recipe.epochs}, at a learning rate of {recipe.learning_rate:.2g}"),
        ]
        history = train_and_save(start, objective, recipe, run, chosen, table(facts))
    small.load_state_dict(read_weights(run.folder))  # in case the run had finished before
    return compare(reader, small.to(chosen), held_out, history)


def _split(rows: list[Row], held_out: list[Row]) -> tuple[list[Row], list[Row]]:
    if len(set(map(len, rows + held_out))) > 1:
        raise FileFormatError("some of the texts are pairs and some are not; make them alike")
    count = min(math.ceil(HELD_OUT_SHARE * len(rows)), SAMPLE_SIZE)
    held_out = held_out or seeded().sample(rows, count)
    unseen = set(held_out)
    if not (rows := [row for row in rows if row not in unseen]):
        raise FileFormatError("no text is left to train on: every one is also held out; add others")
    return rows, held_out


def _fitted_settings(objective: Imitation, student: Any) -> dict[str, Any]:
    """The defaults that depend on the job. A narrow model needs a higher rate."""
    tokens = sum(len(example.window.input_ids) for example in objective.all_examples)
    epochs = WORK / (tokens * student.num_parameters(exclude_embeddings=True))
    rate = min(2.5e-4 * (768 / student.config.hidden_size) ** 2, 1e-3)
    return {"epochs": min(max(round(epochs), 1), MOST_EPOCHS), "learning_rate": rate}


def _sizes(model: Any) -> str:
    config = model.config
    return (
        f"depth {config.num_hidden_layers}, hidden size {config.hidden_size}, "
        f"intermediate size {config.intermediate_size}"
    )
