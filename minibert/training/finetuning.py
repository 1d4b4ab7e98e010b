"""finetune(): from a model and labelled rows to a model for that task."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import torch

from minibert.base.files import PathLike
from minibert.base.options import choose_device
from minibert.base.pretrained import BertPreTrainedModel
from minibert.config import BertConfig
from minibert.data.columns import Choice
from minibert.data.labelled import read_labelled
from minibert.data.memory import Data, labelled_source
from minibert.data.tables import Layout
from minibert.errors import InputError
from minibert.family.auto import AutoConfig, load_as
from minibert.tasks.embedder import Embedder
from minibert.tasks.task import check_max_length
from minibert.tokenizer import AutoTokenizer, Tokenizer
from minibert.training.loop import seeding, train_and_save
from minibert.training.objectives import objective_for
from minibert.training.objectives.class_weights import ClassWeights, WithClasses
from minibert.training.objectives.classes import UNNAMED, Numbers
from minibert.training.objectives.pairs import MatchingPairs
from minibert.training.objectives.supervised import Supervised
from minibert.training.recipe import Recipe
from minibert.training.run import Epoch, Run
from minibert.training.start import Given, Start, is_name


def finetune(
    model: Given,
    train: Data,
    output: PathLike,
    *,
    tokenizer: Tokenizer | None = None,
    eval: Data | None = None,
    task: str | None = None,
    class_weights: ClassWeights = None,
    column: Choice = None,
    pair_column: Choice = None,
    label_column: Choice | Sequence[Choice] = None,
    header_line: int | None = None,
    quotes: str | None = None,
    separator: str | None = None,
    skip_labels: Collection[object] = (),
    keep_labels: Collection[object] = (),
    encoding: str = "utf-8",
    device: str | torch.device | None = None,
    resume: bool = False,
    overwrite: bool = False,
    on_epoch: Callable[[Epoch], object] | None = None,
    **settings: Any,
) -> list[Epoch]:
    """Train, save to `output`, and return each epoch's metrics. `settings` are Recipe's.

    A model object is trained in place.
    """
    recipe = Recipe(**settings)
    choose_device(device)
    task = task or ("embedding" if isinstance(model, Embedder) else None)
    sources = [
        labelled_source(data, name, encoding, task == "embedding")
        for name, data in {"train": train, "eval": eval}.items()
        if data is not None
    ]
    run = Run(output, resume, overwrite, on_epoch, sources)
    layout = Layout(header_line, quotes, separator)
    table = column, pair_column, label_column, layout, skip_labels, keep_labels
    dataset, held_out = read_labelled(sources[0], task, *table), None
    if eval is not None:
        held_out = read_labelled(sources[1], dataset.task, *table).spelt_as(dataset)
    kind = objective_for(dataset)
    labels, problem_type = kind.head_settings(dataset, held_out)
    if class_weights is not None and not issubclass(kind, WithClasses):
        raise InputError(f"the task {dataset.task} has no classes; leave out the class weights")
    if kind is MatchingPairs and recipe.batch_size < 2:
        raise InputError("the other pairs in a batch are the negatives; raise --batch-size")

    with seeding(recipe.seed):
        start = _start(kind, model, tokenizer, labels, problem_type)
        _set_length(start, recipe.max_length)
        objective = kind(start.task, dataset, held_out)
        if isinstance(objective, WithClasses) and class_weights is not None:
            objective.weight_classes(class_weights)
        notes = [objective.describe(), start.describe_frozen()]
        if task is None and kind is Numbers and dataset.rows[0].texts[1:]:
            notes.append(
                "each pair is read as one input; for sentence vectors, add --task embedding"
            )
        summary = "\n".join(filter(None, notes))
        return train_and_save(start, objective, recipe, run, start.device(device), summary)


def _start(
    kind: type[Supervised],
    given: Any,
    tokenizer: Tokenizer | None,
    labels: list[str],
    problem_type: str | None,
) -> Start:
    if is_name(given) and kind.task_class is not Embedder:
        tokenizer = tokenizer or AutoTokenizer.from_pretrained(given)
        model = _with_head(kind.task_class.model_class, given, labels, problem_type)
        start = replace(Start.of_object(model, tokenizer), given=given).with_task(kind.task_class)
        start.prepare_to_train()
        return start
    start = Start.of_task(kind.task_class, given, tokenizer)
    start.prepare_to_train()
    task: Any = start.task
    if labels:
        _name_labels(start.model.config, labels, problem_type)
        task.activation = None
    elif isinstance(task, Embedder) and not task.pooling.normalize:  # else every kind ranks alike
        task.pooling = replace(task.pooling, similarity="cosine")  # that is what is trained
    return start


def _set_length(start: Start, max_length: int | None) -> None:
    """It is saved with the tokenizer, so that inference never reads past the trained positions."""
    check_max_length(max_length, start.model)
    limit = min(start.model.config.longest_input, start.tokenizer.model_max_length)
    start.tokenizer.model_max_length = max_length or limit
    if start.task is not None and max_length:
        start.task.max_length = max_length


def _with_head(
    model_class: type[BertPreTrainedModel],
    name: PathLike,
    labels: list[str],
    problem_type: str | None,
) -> BertPreTrainedModel:
    """A head that was trained for these very labels is kept. Any other starts afresh."""
    saved = AutoConfig.from_pretrained(name).id2label
    is_same = (
        sorted(map(str.casefold, saved.values())) == sorted(map(str.casefold, labels)) or not labels
    )
    id2label = saved if is_same else dict(enumerate(labels))
    model = load_as(model_class, name, id2label=id2label, problem_type=problem_type)
    if not is_same:
        model.get_submodule("classifier").apply(model._init_weights)
    _set_problem_type(model.config, problem_type)
    return model


def _name_labels(config: BertConfig, labels: list[str], problem_type: str | None) -> None:
    """An object's head is never replaced. Its labels get the file's names if they have none."""
    if all(map(UNNAMED.fullmatch, config.id2label.values())):
        if config.num_labels == len(labels):
            config.id2label = dict(enumerate(labels))
        elif config.num_labels < len(labels) or not all(map(str.isdecimal, labels)):
            raise InputError(
                f"the model's num_labels is {config.num_labels}, and the rows have the labels "
                f"{', '.join(labels[:30])}; make it with num_labels={len(labels)}"
            )
    _set_problem_type(config, problem_type)


def _set_problem_type(config: BertConfig, problem_type: str | None) -> None:
    config.problem_type = problem_type
    for stale in ("sentence_transformers", "sbert_ce_default_activation_function"):
        config.extras.pop(stale, None)  # it would overrule the problem type
