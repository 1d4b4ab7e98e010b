"""The picture of a run's loss."""

from typing import Any

import numpy as np

from minibert.base.figures import NotebookFigure, new_figure


def loss_curve(losses: list[float], history: list[dict[str, Any]]) -> NotebookFigure:
    figure = new_figure(7, 4)
    axes = figure.subplots()
    steps = np.arange(1, len(losses) + 1)
    axes.plot(steps, losses, color="C0", alpha=0.25, linewidth=0.7, label="each step")
    if (span := len(losses) // 40) > 1:
        means = (np.convolve(values, np.ones(span) / span, "valid") for values in (steps, losses))
        axes.plot(*means, color="C0", label=f"mean of {span} steps")
    ends = [epoch["step"] for epoch in history]
    axes.plot(ends, [epoch["loss"] for epoch in history], "o", color="C1", label="mean of an epoch")
    axes.set(xlabel="step", ylabel="training loss", ylim=(0, None))
    axes.legend(frameon=False)
    return figure
