"""A run's output folder: the state to resume from, the history, and at the end the model."""

import importlib.util
import json
import shutil
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import nn

from minibert.base import hub
from minibert.base.files import PathLike, check_writable, staged_file, staged_folder, write_json
from minibert.base.pretrained import BertPreTrainedModel
from minibert.data.metrics import Metrics
from minibert.errors import CheckpointError, InputError
from minibert.tokenizer import BertTokenizer
from minibert.training.recipe import Recipe

STATE_FILE = "training-state.pt"
STATE_VERSION = 1  # docs/training.md has the format; every earlier version must keep opening
RECORD_FILE = "training.json"
MAY_CHANGE = ("save_every", "gradient_checkpointing", "accumulate")  # between a stop and a resume

Epoch = dict[str, Any]  # a line of history.jsonl


class Run:
    def __init__(
        self,
        folder: PathLike,
        resume: bool,
        overwrite: bool,
        on_epoch: Callable[[Epoch], object] | None,
    ) -> None:
        """Check the folder. This comes before any slow work."""
        self.folder, self.state_path = Path(folder), Path(folder, STATE_FILE)
        self.resume, self.overwrite, self.on_epoch = resume, overwrite, on_epoch
        self.writes = True
        self.identity: dict[str, Any] = {}
        self.losses: list[float] = []  # of each step so far
        self.history: list[Epoch] = []
        check_writable(self.folder, is_folder=True)
        if self.state_path.exists() and not (resume or overwrite):
            raise InputError(f"{folder} holds an unfinished run; add --resume, or --overwrite")
        could_be_ours = resume and (
            self.state_path.exists() or (self.folder / RECORD_FILE).exists()
        )
        if not (overwrite or could_be_ours):
            hub.refuse_to_overwrite(self.folder)

    def begin(self, recipe: Recipe, writes: bool, **facts: Any) -> bool:
        """Record what makes this run what it is. Return False if it has finished already."""
        self.writes = writes
        self.identity = {
            key: value for key, value in asdict(recipe).items() if key not in MAY_CHANGE
        } | facts
        if self.resume and self.state_path.exists():
            return True
        earlier = hub.read_json(self.folder / RECORD_FILE) if self.resume else {}
        if earlier.get("identity") != self.identity:
            if not self.overwrite:
                hub.refuse_to_overwrite(self.folder)
        elif earlier["finished"]:
            self.history = earlier["history"]
            return False
        self._record(finished=False)
        return True

    def _record(self, finished: bool) -> None:
        """Written first and last, so that a resume can tell whose files these are."""
        if self.writes:
            with staged_file(self.folder / RECORD_FILE) as scratch:
                write_json(
                    scratch,
                    {"identity": self.identity, "finished": finished, "history": self.history},
                )

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
        """Load the saved state, if there is one to resume from, and return the next step."""
        if self.resume and self.state_path.exists():
            state = self._read_state()
            if changed := [
                key for key in self.identity if self.identity[key] != state["identity"].get(key)
            ]:
                raise InputError(
                    f"the run in {self.folder} began with another {', '.join(changed)}; "
                    "resume with the same options and files, or start again with --overwrite alone"
                )
            model.load_state_dict(state["model"])
            optimizer.load_state_dict(state["optimizer"])
            self.losses, self.history = state["losses"], state["history"]
        return len(self.losses)

    def _read_state(self) -> dict[str, Any]:
        try:
            state = torch.load(self.state_path, map_location="cpu", weights_only=True)
            version = state["version"]
        except Exception as error:  # a broken pickle can raise nearly anything
            raise CheckpointError(
                f"{self.state_path} is damaged; start again with --overwrite"
            ) from error
        if version != STATE_VERSION:
            raise CheckpointError(f"{self.state_path} has format {version}; upgrade minibert")
        return state

    def save_state(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        if not self.writes:
            return
        state = {
            "version": STATE_VERSION,
            "identity": self.identity,
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "losses": self.losses,
            "history": self.history,
        }
        with staged_file(self.state_path) as scratch:
            try:
                torch.save(state, scratch)
            except RuntimeError as error:  # how torch reports a failed write
                raise CheckpointError(
                    f"cannot write {self.state_path}; free some disk space"
                ) from error

    def describe_state(self) -> str:
        return (
            f"the last good state is in {self.state_path}"
            if self.state_path.exists()
            else "nothing was saved"
        )

    def end_epoch(self, scored_on: str, metrics: Metrics) -> None:
        first_step = self.history[-1]["step"] if self.history else 0
        record = {
            "epoch": len(self.history) + 1,
            "step": len(self.losses),
            "loss": fmean(self.losses[first_step:]),
        }
        self.history.append(
            record | {f"{scored_on}_{name}": value for name, value in metrics.items()}
        )
        with staged_file(self.folder / "history.jsonl") as scratch:
            scratch.write_text("".join(json.dumps(epoch) + "\n" for epoch in self.history))
        if self.on_epoch is not None:
            self.on_epoch(self.history[-1])

    def finish(self, model: BertPreTrainedModel, tokenizer: BertTokenizer) -> None:
        if not self.writes:
            return
        with staged_folder(self.folder) as scratch:
            model.save_pretrained(scratch)
            tokenizer.save_pretrained(scratch)
            if importlib.util.find_spec("matplotlib"):
                from minibert.training.loss_curve import loss_curve

                loss_curve(self.losses, self.history).savefig(scratch / "loss.png")
            written = [path.name for path in scratch.iterdir()]
        hub.remove_stale_files(self.folder, written)
        for leftover in self.folder.glob(".partial-*"):  # of a run that was killed while saving
            shutil.rmtree(leftover)
        self._record(finished=True)
        self.state_path.unlink(missing_ok=True)
