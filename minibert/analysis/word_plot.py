"""plot_words(): word vectors, projected onto the two directions in which they differ most."""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from minibert.analysis.vectors import word_vectors
from minibert.base.pretrained import BertPreTrainedModel
from minibert.base.terminal import printable
from minibert.errors import InputError
from minibert.tasks.task import Texts, as_columns
from minibert.tokenizer import Tokenizer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_WORDS = 300  # more cannot be labelled legibly
MARKERS = "os^Dv"  # the next one is taken each time the ten colours run out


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
    model: BertPreTrainedModel, tokenizer: Tokenizer, texts: Texts, layer: int = -1
) -> "Figure":
    """A figure with a point for each word, labelled and coloured by the number of its text."""
    from minibert.base.figures import new_figure, place_labels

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
    for index, sentence in enumerate(sentences):
        colour, marker, number = f"C{index}", MARKERS[index // 10 % len(MARKERS)], index + 1
        legend = f"{number}: {printable(column[index], 40)}"
        axes.scatter(*groups[index].T.tolist(), color=colour, marker=marker, label=legend, zorder=3)
        for word, point in zip(sentence.words, groups[index].tolist(), strict=True):
            labels.append((f"{printable(word, 24)} {number}", point, colour))
    axes.set_xlabel(f"first component: {explained[0]:.0%} of the variance")
    axes.set_ylabel(f"second component: {explained[1]:.0%} of the variance")
    depth = model.config.num_hidden_layers
    axes.set_title(f"Word vectors after {layer % (depth + 1)} of {depth} layers")
    axes.margins(0.12)
    for entry in figure.legend(loc="outside lower center", ncols=2, frameon=False).get_texts():
        entry.set(parse_math=False, fontfamily=figure.fonts)
    place_labels(figure, axes, labels)
    return figure
