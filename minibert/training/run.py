"""A run's output folder: the state to resume from, the history, and at the end the model.

A model that is already there stays whole, with its history, until the new one replaces it.
"""

import importlib.util
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict
from operator import itemgetter
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from minibert.base import files, layout
from minibert.base.files import PathLike, staged_file, staged_folder, write_json
from minibert.base.locks import locked
from minibert.base.pretrained import BertPreTrainedModel
from minibert.base.terminal import json_line
from minibert.data.lines import Source
from minibert.data.metrics import Metrics
from minibert.errors import CheckpointError, InputError
from minibert.training.recipe import Recipe

STATE_FILE = "training-state.pt"
STATE_VERSION = 3  # docs/training.md has the format; every earlier version must keep opening
STARTED_FILE = "training-started.json"  # says which run is under way, before any state is saved
RECORD_FILE = "training.json"
HISTORY_FILE = "history.jsonl"
CURVE_FILE = "loss.png"
ADAPTER_FOLDER = "adapter"
ADAPTER_FILES = ["adapter_config.json", "adapter_model.safetensors", "README.md"]  # peft's
RUN_FILES = [STATE_FILE, STARTED_FILE, RECORD_FILE, HISTORY_FILE, CURVE_FILE]
RUN_FILES += [f"{ADAPTER_FOLDER}/{name}" for name in ADAPTER_FILES]
RESULT_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
LOCK_FILE = ".training.lock"
SCRATCH = files.SCRATCH + "training-"
MAY_CHANGE = ("save_every", "gradient_checkpointing", "accumulate")  # between a stop and a resume
LOWER_IS_BETTER = ("_loss", "_mean_squared_error")

Epoch = dict[str, Any]  # a line of history.jsonl


class Run:
    def __init__(
        self,
        folder: PathLike,
        resume: bool,
        overwrite: bool,
        on_epoch: Callable[[Epoch], object] | None,
        inputs: Iterable[Source] = (),
    ) -> None:
        """Check the folder. This comes before any slow work."""
        self.folder, self.state_path = Path(folder), Path(folder, STATE_FILE)
        self.resume, self.overwrite, self.on_epoch = resume, overwrite, on_epoch
        self.writes = True
        self.identity: dict[str, Any] = {}
        self.losses: list[float] = []  # of each step so far
        self.history: list[Epoch] = []
        self.best: dict[str, Tensor] = {}  # the best epoch's weights, if it is to be kept
        self._state: dict[str, Any] = {}  # to resume from
        files.check_writable(self.folder, is_folder=True)
        files.finish_saving(self.folder)
        outputs = list(filter(Path.exists, (self.folder / name for name in self._own_files())))
        for path in (source.path for source in inputs):
            if any(files.is_same_file(output, path) for output in outputs):
                raise InputError(f"the run would overwrite its input {path}; choose another folder")
        if not (resume and outputs):
            self._refuse_to_overwrite()

    @contextmanager
    def begun(self, recipe: Recipe, writes: bool, **facts: Any) -> Iterator[bool]:
        """Hold the folder for the run that these describe. Yield False if it has finished."""
        self.writes = writes
        settings = {key: value for key, value in asdict(recipe).items() if key not in MAY_CHANGE}
        self.identity = settings | facts
        self.folder.mkdir(parents=True, exist_ok=True)
        in_use = InputError(f"another run is writing to {self.folder}; choose another folder")
        with locked(self.folder / LOCK_FILE, in_use) if writes else nullcontext():
            files.finish_saving(self.folder)
            has_work = self._find_start()
            if writes:
                for leftover in self.folder.glob(f"{SCRATCH}*"):  # of a run that was killed
                    shutil.rmtree(leftover)
            if writes and has_work:
                with staged_file(self.folder / STARTED_FILE, SCRATCH) as scratch:
                    write_json(scratch, {"identity": self.identity})
            yield has_work

    def _find_start(self) -> bool:
        if not self.resume:
            self._refuse_to_overwrite()  # again, since another run may have ended meanwhile
            return True
        has_started = not self._changes(self._read(STARTED_FILE))
        if self.state_path.exists():
            state = self._read_state()
            if not (changed := self._changes(state)):
                self._state = state
            elif not has_started:  # else it is the state of a run that this one overwrites
                raise InputError(
                    f"the run in {self.folder} began with another {', '.join(changed)}; "
                    "resume with the same options and files, or start again with --overwrite alone"
                )
        elif not has_started:
            record = self._read(RECORD_FILE)
            if self._changes(record):
                self._refuse_to_overwrite()
            elif record["finished"] and all((self.folder / x).exists() for x in RESULT_FILES):
                self.history = record["history"]
                return False
        return True

    def _changes(self, saved: dict[str, Any]) -> list[str]:
        """How a saved run differs from this one. Earlier formats recorded less."""
        unrecorded = {"labels": self.identity.get("labels"), "keep_best": False}
        earlier = unrecorded | saved.get("identity", {})
        return [key for key, value in self.identity.items() if earlier.get(key) != value]

    def _read(self, name: str) -> dict[str, Any]:
        """One of a run's own records. A user's file of that name reads as empty."""
        with suppress(CheckpointError):
            if isinstance((record := layout.read_json(self.folder / name)).get("identity"), dict):
                return record
        return {}

    def _own_files(self, with_pooling: bool = True) -> list[str]:
        of_model = layout.model_files(self.folder, with_pooling)
        return [*RUN_FILES, "config.json", *layout.TOKENIZER_FILES, *of_model]

    def _refuse_to_overwrite(self) -> None:
        if self.overwrite:
            return
        if self.state_path.exists():
            raise InputError(f"{self.folder} holds an unfinished run; add --resume, or --overwrite")
        layout.refuse_to_overwrite(self.folder)
        if not (self._read(STARTED_FILE) or self._read(RECORD_FILE)):
            for path in filter(Path.exists, (self.folder / name for name in RUN_FILES)):
                raise InputError(
                    f"a run would replace {path}; choose another folder, or --overwrite"
                )

    def restore(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
        """Load the saved state, if there is one to resume from, and return the next step."""
        state, self._state = self._state, {}
        if state:
            model.load_state_dict(state["model"])
            optimizer.load_state_dict(state["optimizer"])
            self.losses, self.history = state["losses"], state["history"]
            self.best = state.get("best", {})
        return len(self.losses)

    def _read_state(self) -> dict[str, Any]:
        # In format 1, a setting that was given as one of NumPy's floats was saved as one.
        floats: Any = [np.float64(0).__reduce__()[0], np.dtype, type(np.dtype(np.float64))]
        try:
            with torch.serialization.safe_globals(floats):
                state = torch.load(self.state_path, map_location="cpu", weights_only=True)
            version = state["version"]
        except Exception as error:  # a broken pickle can raise nearly anything
            raise CheckpointError(
                f"{self.state_path} is damaged; start again with --overwrite"
            ) from error
        if version not in range(1, STATE_VERSION + 1):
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
            "best": self.best,
        }
        with staged_file(self.state_path, SCRATCH) as scratch:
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

    def end_epoch(
        self, scored_on: str, metrics: Metrics, model: nn.Module, deciding: str | None
    ) -> None:
        """Record the epoch, and keep its weights if it is the best by the `deciding` metric."""
        first_step = self.history[-1]["step"] if self.history else 0
        record = {
            "epoch": len(self.history) + 1,
            "step": len(self.losses),
            "loss": fmean(self.losses[first_step:]),
        }
        record |= {f"{scored_on}_{name}": value for name, value in metrics.items()}
        self.history.append(record)
        if deciding:
            choose = min if deciding.endswith(LOWER_IS_BETTER) else max  # of equals, the first
            record["best_epoch"] = choose(self.history, key=itemgetter(deciding))["epoch"]
            if not self.epochs_since_best:
                self.best = {k: x.to("cpu", copy=True) for k, x in model.state_dict().items()}
        if not any((self.folder / name).exists() for name in layout.WEIGHTS_FILES):
            with staged_file(self.folder / HISTORY_FILE, SCRATCH) as scratch:
                self._write_history(scratch)
        if self.on_epoch is not None:
            self.on_epoch(self.history[-1])

    @property
    def epochs_since_best(self) -> int:
        last = self.history[-1]
        return last["epoch"] - last.get("best_epoch", last["epoch"])

    def restore_best(self, model: nn.Module) -> None:
        if self.writes:
            model.load_state_dict(self.best)

    def _write_history(self, path: Path) -> None:
        path.write_text("".join(json_line(each) + "\n" for each in self.history), encoding="utf-8")

    def finish(self, model: BertPreTrainedModel, save: Callable[[Path], None]) -> None:
        """In one step, put the result in, and take the state and any earlier result out."""
        if not self.writes:
            return
        # An embedder that was pre-trained further in its own folder is still that embedder.
        is_same = model.loaded_from == self.folder.resolve() and not hasattr(model, "classifier")
        with staged_folder(self.folder, self._own_files(not is_same), SCRATCH) as scratch:
            save(scratch)
            self._write_history(scratch / HISTORY_FILE)
            record = {"identity": self.identity, "finished": True, "history": self.history}
            write_json(scratch / RECORD_FILE, record)
            if importlib.util.find_spec("matplotlib"):
                from minibert.training.loss_curve import loss_curve

                loss_curve(self.losses, self.history).savefig(scratch / CURVE_FILE)
