"""Remake the figures in docs/figures. scripts/misspellings.py makes the one that needs data."""

from pathlib import Path

import torch
from torch.nn import functional

from minibert import BertModel, BertTokenizer, plot_words
from minibert.base.figures import new_figure, save_figure

FOLDER = Path(__file__).parent.parent / "docs/figures"


def words(model, tokenizer):
    return plot_words(model, tokenizer, ["I love you", "I hate you", "I am you", "I know you"])


def positions(model, tokenizer):
    table = functional.normalize(model.embeddings.position_embeddings.weight[:128], dim=1)
    figure = new_figure(5.5, 4.5)
    axes = figure.subplots()
    figure.colorbar(axes.imshow(table @ table.T, cmap="RdBu_r", vmin=-1, vmax=1), label="cosine")
    axes.set(xlabel="position", ylabel="position", title="How alike two position embeddings are")
    return figure


def heads(model, tokenizer):
    batch = tokenizer("The cat sat on the mat.", return_tensors="pt")
    maps, tokens = model(**batch, output_attentions=True).attentions, batch.tokens()
    figure = new_figure(10, 3.6)
    for axes, (layer, head) in zip(figure.subplots(1, 3), [(0, 0), (2, 0), (7, 3)], strict=True):
        image = axes.imshow(maps[layer][0, head], cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(tokens)), tokens, rotation=90)
        axes.set_yticks(range(len(tokens)), tokens)
        axes.set_title(f"layer {layer}, head {head}")
    figure.colorbar(image, label="share of the row's attention")
    return figure


def gelu(model, tokenizer):
    x = torch.linspace(-3, 2, 200)
    figure = new_figure(5, 3)
    axes = figure.subplots()
    axes.plot(x, functional.gelu(x), label="GELU")
    axes.plot(x, x.relu(), "--", color="grey", label="ReLU")
    axes.set(xlabel="input", ylabel="output")
    axes.legend(frameon=False)
    return figure


if __name__ == "__main__":
    loaded = [kind.from_pretrained("bert-base-uncased") for kind in (BertModel, BertTokenizer)]
    with torch.no_grad():
        for draw in (words, positions, heads, gelu):
            save_figure(draw(*loaded), FOLDER / f"{draw.__name__}.png")
