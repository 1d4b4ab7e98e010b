"""plot_words(): word vectors, projected onto the two directions in which they differ most."""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from minibert.analysis.vectors import word_vectors
from minibert.errors import InputError
from minibert.pretrained import BertPreTrainedModel
from minibert.tasks.task import Texts, as_columns
from minibert.terminal import printable
from minibert.tokenizer import BertTokenizer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_WORDS = 300  # more cannot be labelled legibly


def principal_components(vectors: Tensor) -> tuple[Tensor, list[float]]:
    """[n, H] -> the points [n, 2], and the share of the variance that each axis explains."""
    centred = (vectors - vectors.mean(dim=0)).double()
    _, strengths, directions = torch.linalg.svd(centred, full_matrices=False)
    points = centred @ directions[:2].T
    points *= points.gather(
        0, points.abs().argmax(dim=0)[None]
    ).sign()  # a sign is arbitrary: fix it
    variances = strengths.square()
    return points, (variances[:2] / variances.sum().clamp(min=1e-30)).tolist()


def plot_words(
    model: BertPreTrainedModel, tokenizer: BertTokenizer, texts: Texts, layer: int = -1
) -> "Figure":
    """A figure with a point for each word, labelled and coloured by the number of its text."""
    from minibert.figures import new_figure

    (column,), _ = as_columns(texts)
    splitter = tokenizer.splitter()
    count = sum(len(splitter.word_slices(splitter.ids(text))) for text in column)
    if not 2 <= count <= MOST_WORDS:
        raise InputError(f"a plot needs 2 to {MOST_WORDS} words, and the texts have {count}")
    sentences = word_vectors(model, tokenizer, column, layer)
    points, explained = principal_components(torch.cat([each.vectors for each in sentences]))

    side = max(6.0, math.sqrt(count))
    legend_rows = math.ceil(len(column) / 2)
    figure = new_figure(1.3 * side, side + 0.25 * legend_rows)
    axes = figure.subplots()
    labels = []
    groups = points.split([len(each.words) for each in sentences])
    for number, (text, sentence, group) in enumerate(
        zip(column, sentences, groups, strict=True), 1
    ):
        colour, marker = f"C{number - 1}", "os^Dv"[(number - 1) // 10 % 5]
        axes.scatter(
            *group.T.tolist(),
            color=colour,
            marker=marker,
            label=f"{number}: {printable(text, 40)}",
            zorder=3,
        )
        labels += [
            (f"{printable(word, 24)} {number}", point, colour)
            for word, point in zip(sentence.words, group.tolist(), strict=True)
        ]
    axes.set_xlabel(f"first component: {explained[0]:.0%} of the variance")
    axes.set_ylabel(f"second component: {explained[1]:.0%} of the variance")
    layer %= model.config.num_hidden_layers + 1
    axes.set_title(
        f"Word vectors after {layer} layer{'s' * (layer != 1)}"
        if layer
        else "Word vectors from the embeddings"
    )
    axes.margins(0.12)
    for entry in figure.legend(loc="outside lower center", ncols=2, frameon=False).get_texts():
        entry.set(parse_math=False, fontfamily=figure.fonts)
    _place_labels(figure, axes, labels)
    return figure


def _place_labels(figure: Any, axes: Any, labels: list[tuple[str, list[float], str]]) -> None:
    """Each label takes the nearest spot that is free of points and of the labels before it."""
    from matplotlib.transforms import Bbox

    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # from here on, pixels stay where they are
    frame = axes.get_window_extent()
    pixels = axes.transData.transform([point for _, point, _ in labels]).tolist()
    taken = [Bbox.from_bounds(x, y, 0, 0).padded(6) for x, y in pixels]
    for (words, point, colour), (x, y) in zip(labels, pixels, strict=True):
        label = axes.text(
            *point, words, color=colour, fontsize=9, ha="center", va="center", zorder=4
        )
        label.set(parse_math=False, fontfamily=figure.fonts)
        centred = label.get_window_extent().padded(1.5)
        spots = (
            (
                reach,
                (centred.width / 2 + reach) * math.cos(angle),
                (centred.height / 2 + reach) * math.sin(angle),
            )
            for reach in range(8, int(frame.width), 10)
            for angle in (turn * math.pi / 8 for turn in range(16))
        )
        for reach, across, up in spots:
            box = centred.translated(across, up)
            if (
                frame.contains(*box.min)
                and frame.contains(*box.max)
                and not box.count_overlaps(taken)
            ):
                taken.append(box)
                label.set_position(axes.transData.inverted().transform((x + across, y + up)))
                if reach > 8:  # a line back to its point
                    edge = (min(max(x, box.x0), box.x1), min(max(y, box.y0), box.y1))
                    line = zip(point, axes.transData.inverted().transform(edge), strict=True)
                    axes.plot(
                        *line, color=colour, linewidth=0.5, alpha=0.6, scalex=False, scaley=False
                    )
                break
