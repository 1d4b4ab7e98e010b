"""evaluate(): score a model on labelled rows, with the code that scores each epoch of training."""

import sys
from collections.abc import Collection, Sequence
from typing import Any

import torch
from tqdm import tqdm

from minibert.base.options import check_precision
from minibert.base.settings import check_choice
from minibert.data.columns import Choice
from minibert.data.evaluation import Evaluation
from minibert.data.labelled import read_labelled, task_of_layout
from minibert.data.memory import Data, labelled_source
from minibert.data.tables import Layout
from minibert.errors import FileFormatError, InputError
from minibert.speed.search import optimizations_of
from minibert.tasks.task import Task, check_max_length
from minibert.tokenizer import Tokenizer
from minibert.training.objectives import OBJECTIVES, objective_for
from minibert.training.start import Given, Start, trained_for


def evaluate(
    model: Given,
    data: Data,
    *,
    tokenizer: Tokenizer | None = None,
    task: str | None = None,
    column: Choice = None,
    pair_column: Choice = None,
    label_column: Choice | Sequence[Choice] = None,
    header_line: int | None = None,
    quotes: str | None = None,
    separator: str | None = None,
    skip_labels: Collection[object] = (),
    keep_labels: Collection[object] = (),
    encoding: str = "utf-8",
    max_length: int | None = None,
    precision: str | None = None,  # float32, or that of a model which is optimised already
    device: str | torch.device | None = None,
) -> Evaluation:
    """The loss and the task's metrics, with each class's scores and the wrong rows."""
    is_named, task = task is not None, task or trained_for(model)
    check_choice("task", task, tuple(OBJECTIVES))
    source = labelled_source(data, "data", encoding, task == "embedding")
    laid_out_for = task_of_layout(source) if source.is_file and not is_named else None
    if laid_out_for not in (None, task):
        raise InputError(f"the model is for {task}, and {source} is laid out for {laid_out_for}")
    table = column, pair_column, label_column, Layout(header_line, quotes, separator)
    try:
        dataset = read_labelled(source, task, *table, skip_labels, keep_labels)
    except FileFormatError as error:
        if is_named or laid_out_for == task:
            raise
        raise FileFormatError(f"as input for the model's task, {task}: {error}") from error
    kind = objective_for(dataset)

    start = Start.of_task(kind.task_class, model, tokenizer)
    check_max_length(max_length, start.model)
    reader: Any = start.task
    reader.max_length = max_length or reader.max_length
    scored = model.runner.model if isinstance(model, Task) else start.model
    already = optimizations_of(scored)
    precision = precision or (already.precision if already else "float32")
    check_precision(precision, chosen := start.device(device))
    if chosen != scored.device:
        scored.to(chosen)
    objective = kind(reader, None, dataset)
    print(objective.describe(), file=sys.stderr, flush=True)
    with tqdm(total=1, bar_format="{l_bar}{bar}| {remaining}", leave=False, disable=None) as bar:
        reader.runner.on_batch = bar.update
        result = objective.evaluate(scored, precision)
    result.source = source.path
    return result
