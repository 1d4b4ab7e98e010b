"""Remake the plots in docs/figures that no page's own code draws, and that need no data."""

import re
from itertools import product
from pathlib import Path

import torch
from torch.nn import functional

from minibert import BertModel, BertTokenizer
from minibert.base.figures import new_figure, place_labels, save_figure

FOLDER = Path(__file__).parent.parent / "docs/figures"


def positions(model, tokenizer):
    table = functional.normalize(model.embeddings.position_embeddings.weight[:128], dim=1)
    figure = new_figure(10, 4.2)
    left, right = figure.subplots(1, 2)
    figure.colorbar(left.imshow(table @ table.T, cmap="RdBu_r", vmin=-1, vmax=1), label="cosine")
    left.set(xlabel="position", ylabel="position", title="How alike two position embeddings are")
    along, sizes, _ = torch.linalg.svd(table - table.mean(dim=0), full_matrices=False)
    right.plot(along[:, :2] * sizes[:2], label=["first direction", "second direction"])
    right.set(xlabel="position", ylabel="value along the direction")
    right.set(title="The two directions in which they differ most", ylim=(-0.8, 0.9))
    right.legend(frameon=False, ncols=2, loc="upper center")
    return figure


def heads(model, tokenizer):
    batch = tokenizer("The cat sat on the mat.", return_tensors="pt")
    maps, tokens = model(**batch, output_attentions=True).attentions, batch.tokens()
    figure = new_figure(10, 3.8)
    for axes, (layer, head) in zip(figure.subplots(1, 3), [(0, 0), (2, 0), (7, 3)], strict=True):
        image = axes.imshow(maps[layer][0, head], cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(tokens)), tokens, rotation=90)
        axes.set_yticks(range(len(tokens)), tokens)
        axes.set(title=f"layer {layer}, head {head}", xlabel="key: the token that is looked at")
    figure.axes[0].set_ylabel("query: the token that looks")
    figure.colorbar(image, label="attention weight")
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


def benchmark_cells(processor, workload):
    """{contestant: (speed, cosine)} for bert-base, each at its fastest number of streams."""
    page = (FOLDER.parent / "benchmark.md").read_text(encoding="utf-8")
    section, best = page.split(f"\n## {processor}\n")[1].split("\n## ")[0], {}
    for table in re.findall(r"### bert-base.*\n\n((?:\|.*\n)+)", section):
        header, _, *rows = (line.strip("|").split("|") for line in table.splitlines())
        column = header.index(f" {workload} ")
        for row in rows:
            cell = re.fullmatch(r" (.+)× \(.+ ms, (.+)\) ", row[column])
            if cell and "file order" not in row[0]:
                name = re.sub(
                    r"[*`]|nncf\.|, (sorted|. streams|float32|bfloat16)", "", row[0]
                ).strip()
                best[name] = max(best.get(name, ()), tuple(map(float, cell.groups())))
    return best


def speed(model, tokenizer):
    colours = {"minibert": "C3", "OpenVINO": "C0", "ONNX Runtime": "C2", "transformers": "grey"}
    figure, labels = new_figure(10, 8.5), {}
    workloads = ["one sentence of 16 tokens", "128 sentences"]
    panels = product(["With AVX-512", "Without AVX-512"], workloads)
    for axes, (processor, workload) in zip(figure.subplots(2, 2).flat, panels, strict=True):
        for name, (ratio, cosine) in benchmark_cells(processor, workload).items():
            library = next(each for each in colours if name.startswith(each))
            if "compiled" not in name or workload == workloads[0]:  # a batch runs the same code
                point = [ratio, max(1 - cosine, 1e-6)]
                axes.scatter(*point, color=colours[library], label=library)
                label = name.removeprefix(library).strip(), point, colours[library]
                labels.setdefault(axes, []).append(label)
        axes.set(title=f"{processor}: {workload}", xlabel="speed against transformers in float32")
        axes.set(yscale="log", ylim=(0.4, 1e-7), xlim=(0, axes.get_xlim()[1] * 1.1))
        cosines = ["1", "0.99999", "0.9999", "0.999", "0.99", "0.9"]
        axes.set_yticks([10.0**power for power in range(-6, 0)], cosines)
        axes.set_ylabel("mean token cosine with float32")
        axes.minorticks_off()
    dots = {dot.get_label(): dot for dot in figure.axes[0].collections}
    figure.axes[0].legend(
        [dots[each] for each in colours], colours, frameon=False, loc="lower left"
    )
    for axes, its_labels in labels.items():
        place_labels(figure, axes, its_labels)
    return figure


if __name__ == "__main__":
    loaded = [kind.from_pretrained("bert-base-uncased") for kind in (BertModel, BertTokenizer)]
    with torch.no_grad():
        for draw in (positions, heads, gelu, speed):
            save_figure(draw(*loaded), FOLDER / f"{draw.__name__}.png")
