"""finetune(): from a checkpoint and a labelled file to a model for that task."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from minibert.base.files import PathLike
from minibert.base.options import choose_device
from minibert.base.pretrained import BertPreTrainedModel
from minibert.data.columns import Choice
from minibert.data.labelled import read_labelled
from minibert.data.lines import Source
from minibert.data.tables import Layout
from minibert.data.windows import Windower
from minibert.family.auto import AutoConfig, load_as
from minibert.tasks.task import check_max_length, check_vocabulary_fits
from minibert.tokenizer import AutoTokenizer
from minibert.training.loop import seeding, train_and_save
from minibert.training.recipe import Recipe
from minibert.training.run import Epoch, Run
from minibert.training.supervised import OBJECTIVES


def finetune(
    model: PathLike,
    train: PathLike,
    output: PathLike,
    *,
    eval: PathLike | None = None,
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
    device: str | torch.device | None = None,
    resume: bool = False,
    overwrite: bool = False,
    on_epoch: Callable[[Epoch], object] | None = None,
    **settings: Any,
) -> list[Epoch]:
    """Train, save to `output`, and return each epoch's metrics. `settings` are Recipe's."""
    recipe, device = Recipe(**settings), choose_device(device)
    run = Run(output, resume, overwrite, on_epoch, [train, eval])
    layout = Layout(header_line, quotes, separator)
    table = column, pair_column, label_column, layout, skip_labels, keep_labels
    dataset = read_labelled(Source(train, encoding), task, *table)
    held_out = None
    if eval is not None:
        held_out = read_labelled(Source(eval, encoding), dataset.task, *table).spelt_as(dataset)
    kind = OBJECTIVES[dataset.task]
    labels, problem_type = kind.head_settings(dataset, held_out)

    with seeding(recipe.seed):
        tokenizer = AutoTokenizer.from_pretrained(model)
        bert = _with_head(kind.task_class.model_class, model, labels, problem_type)
        check_vocabulary_fits(bert, tokenizer)
        check_max_length(recipe.max_length, bert)
        # Saved with the tokenizer, so that inference never reads past the trained positions.
        limit = min(bert.config.longest_input, tokenizer.model_max_length)
        tokenizer.model_max_length = recipe.max_length or limit
        length = recipe.max_length or min(limit, kind.task_class.window_length or limit)
        objective = kind(
            dataset, held_out, list(bert.config.id2label.values()), Windower(tokenizer, length)
        )
        summary = "\n".join(each.describe() for each in (dataset, held_out) if each)
        return train_and_save(bert, tokenizer, objective, recipe, run, device, str(model), summary)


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
    for stale in ("sentence_transformers", "sbert_ce_default_activation_function"):
        model.config.extras.pop(stale, None)  # it would overrule the problem type
    return model
