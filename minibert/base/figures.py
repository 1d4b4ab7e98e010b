"""matplotlib figures that need no window and change no global setting."""

import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from minibert.base.files import PathLike, staged_file
from minibert.errors import require_extra

require_extra("matplotlib", "plot")

from matplotlib.backends.backend_agg import FigureCanvasAgg  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402
from matplotlib.font_manager import get_font_names  # noqa: E402
from matplotlib.transforms import Bbox  # noqa: E402

# matplotlib's own font has no Chinese, Japanese or Korean.
CJK_FONTS = [
    "Noto Sans CJK JP",
    "Hiragino Sans",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Arial Unicode MS",
]


class NotebookFigure(Figure):
    """Shows itself in a notebook, whether or not pyplot was imported."""

    @property
    def fonts(self) -> list[str]:
        return ["DejaVu Sans", *sorted(set(CJK_FONTS).intersection(get_font_names()))]

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def new_figure(width: float, height: float) -> NotebookFigure:
    figure = NotebookFigure(figsize=(width, height), dpi=110, layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def save_figure(figure: Figure, path: PathLike) -> None:
    with staged_file(path) as scratch:
        figure.savefig(scratch, format=Path(path).suffix[1:].lower())


def place_labels(
    figure: NotebookFigure, axes: Any, labels: list[tuple[str, list[float], str]]
) -> None:
    """Write each (text, point, colour) at the nearest spot that is free of points and labels."""
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # from here on, pixels stay where they are
    frame, to_data = axes.get_window_extent(), axes.transData.inverted().transform
    pixels = axes.transData.transform([point for _, point, _ in labels]).tolist()
    taken = [Bbox.from_bounds(x, y, 0, 0).padded(6) for x, y in pixels]
    for (words, point, colour), (x, y) in zip(labels, pixels, strict=True):
        label = axes.text(*point, words, color=colour, ha="center", va="center", parse_math=False)
        label.set(fontsize=9, fontfamily=figure.fonts, zorder=4)
        for box in _spots(label.get_window_extent().padded(1.5), frame):
            if not box.count_overlaps(taken):
                break
        taken.append(box)
        label.set_position(to_data(box.get_points().mean(axis=0)))
        edge = (min(max(x, box.x0), box.x1), min(max(y, box.y0), box.y1))
        if math.dist(edge, (x, y)) > 10:  # far enough to need a line back to its point
            line = zip(point, to_data(edge), strict=True)
            axes.plot(*line, color=colour, linewidth=0.5, alpha=0.6, scalex=False, scaley=False)


def _spots(centred: Bbox, frame: Bbox) -> Iterator[Bbox]:
    """The box, moved around its centre in widening rings, wherever it stays within the frame."""
    for reach in range(8, int(frame.width), 10):
        for angle in (turn * math.pi / 8 for turn in range(16)):
            across, up = centred.width / 2 + reach, centred.height / 2 + reach
            box = centred.translated(across * math.cos(angle), up * math.sin(angle))
            if frame.contains(*box.min) and frame.contains(*box.max):
                yield box
