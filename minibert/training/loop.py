"""The training loop."""

import math
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from tqdm import tqdm

from minibert.base.pretrained import BertPreTrainedModel
from minibert.base.settings import check_choice
from minibert.config import LARGEST
from minibert.errors import InputError, TrainingError
from minibert.speed import optimize
from minibert.tasks.runner import by_name, plain_outputs
from minibert.training.distributed import ProcessGroup, join_process_group
from minibert.training.objective import Objective, seeded
from minibert.training.recipe import Recipe
from minibert.training.run import Epoch, Run
from minibert.training.start import Start


def train(
    model: BertPreTrainedModel, objective: Objective, recipe: Recipe, run: Run, group: ProcessGroup
) -> None:
    optimizer = make_optimizer(model.to(group.device), recipe)
    start = run.restore(model, optimizer)
    group.copy_from_main(model)  # a model object's random head may differ between processes
    twin = training_twin(model, group)
    if recipe.gradient_checkpointing:
        twin.gradient_checkpointing_enable()
    steps_per_epoch = math.ceil(objective.size / recipe.batch_size)
    steps = recipe.epochs * steps_per_epoch
    bar = tqdm(
        range(start, steps),
        initial=start,
        total=steps,
        unit="step",
        leave=False,
        disable=None if group.is_main else True,
    )

    with bar, catching_ctrl_c() as interrupted:
        for step in bar:
            epoch, number = divmod(step, steps_per_epoch)
            places = range(objective.size)[number * recipe.batch_size :][: recipe.batch_size]
            batch = objective.examples(recipe.seed, epoch, places)
            torch.manual_seed(seeded(recipe.seed, step, group.rank).getrandbits(63))  # for dropout
            loss = backward(twin, objective, batch, recipe, group)
            norm = nn.utils.clip_grad_norm_(trainable(model), recipe.max_grad_norm)
            loss, stopping = group.sum(loss, interrupted.is_set())

            if not math.isfinite(loss + norm.item()):
                raise TrainingError(
                    f"the loss or its gradient is not finite at step {step + 1}, and "
                    f"{run.describe_state()}; start again with a lower learning rate"
                )
            # Saved here, between the check and the update, a state is known to be a good one.
            if stopping or (step > start and step % recipe.save_every == 0):
                run.save_state(model, optimizer)
            if stopping:
                raise KeyboardInterrupt

            for param_group in optimizer.param_groups:
                param_group["lr"] = recipe.rate(step, steps)
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
            run.losses.append(loss)
            bar.set_postfix_str(f"epoch {epoch + 1}, loss {loss:.3f}", refresh=False)
            if number + 1 == steps_per_epoch:
                if group.is_main:
                    metrics = objective.evaluate(model)
                    bar.clear()
                    run.end_epoch(objective.scored_on, metrics, model, deciding(objective, recipe))
                if any(group.sum(group.is_main and run.epochs_since_best == recipe.patience)):
                    break
    model.zero_grad()
    if recipe.selects:
        run.restore_best(model)
        group.copy_from_main(model)


def train_and_save(
    start: Start,
    objective: Objective,
    recipe: Recipe,
    run: Run,
    device: torch.device,
    summary: str = "",
) -> list[Epoch]:
    """Train unless this very run has finished before, and return its history."""
    model = start.model
    sizes = {name: getattr(model.config, name) for name in LARGEST}
    facts = {"model": start.origin, "sizes": sizes, **objective.facts()}
    facts["labels"] = list(model.config.id2label.values())
    if deciding(objective, recipe):  # epochs can be compared only on the same rows
        facts["eval"] = objective.scored_fingerprint()
    with join_process_group(device) as group, run.begun(recipe, group.is_main, **facts) as has_work:
        if has_work:
            if summary and group.is_main:
                print(summary, file=sys.stderr, flush=True)
            train(model, objective, recipe, run, group)
            run.finish(model, start.save)
        elif start.is_object:  # it would be left untrained, and look trained
            raise InputError(f"the run in {run.folder} has finished; load the model from there")
        group.sum(0)  # no process returns before the model is saved
    return run.history


def deciding(objective: Objective, recipe: Recipe) -> str | None:
    """The metric that chooses the best epoch, if one is to be chosen."""
    if not recipe.selects:
        return None
    if objective.scored_on != "eval":
        raise InputError("the best epoch is chosen on held-out data; add --eval")
    name = recipe.keep_best if isinstance(recipe.keep_best, str) else ""
    name = name.removeprefix("eval_") or objective.main_metric
    check_choice("keep_best", name, tuple(objective.metric_names))
    return f"eval_{name}"


def trainable(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def make_optimizer(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    """AdamW. Only matrices decay: the vectors are the biases and LayerNorm."""
    parameters = trainable(model)
    groups = [
        {"params": [p for p in parameters if p.dim() > 1], "weight_decay": recipe.weight_decay},
        {"params": [p for p in parameters if p.dim() <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, recipe.learning_rate, eps=1e-6, fused=True)


def training_twin(model: BertPreTrainedModel, group: ProcessGroup) -> BertPreTrainedModel:
    """The fast model that the loop runs. It shares the parameters of `model`."""
    twin = optimize(model, training=True).train()
    # On a CPU, fresh memory for the gradients costs a tenth of a step. So they are made once,
    # and the word table, of which a batch touches few rows, adds only those rows to its own.
    for parameter in twin.parameters():
        parameter.grad = torch.zeros_like(parameter) if parameter.requires_grad else None
    twin.get_input_embeddings().sparse = group.device.type == "cpu"
    return twin


def backward(
    model: Any, objective: Objective, batch: list[Any], recipe: Recipe, group: ProcessGroup
) -> float:
    """Find the gradient of one batch, and return this process's share of its loss."""

    def forward(**inputs: Any) -> Any:
        inputs = {k: x.to(group.device) if torch.is_tensor(x) else x for k, x in inputs.items()}
        is_half = recipe.precision == "bfloat16"
        with torch.autocast(group.device.type, torch.bfloat16, enabled=is_half):
            return by_name(model(**plain_outputs(model) | inputs))

    mine = range(group.rank, len(batch), group.size)
    parts = [mine[at :: recipe.accumulate] for at in range(min(recipe.accumulate, len(mine)))]
    total = 0.0
    for loss in objective.losses(forward, parts, batch, group):
        loss.backward()
        total += loss.item()
    group.add_up(parameter.grad for parameter in model.parameters() if parameter.requires_grad)
    return total


@contextmanager
def seeding(seed: int) -> Iterator[None]:
    """Seed torch for a block. Afterwards the caller's random numbers go on as they were."""
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        torch.manual_seed(seed)
        yield


@contextmanager
def catching_ctrl_c() -> Iterator[threading.Event]:
    """Turn Ctrl-C, and a scheduler's SIGTERM, into a flag, so that no step is cut in half."""
    flag = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()  # only it receives signals
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    before = {number: signal.signal(number, lambda *_: flag.set()) for number in numbers}
    try:
        yield flag
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
