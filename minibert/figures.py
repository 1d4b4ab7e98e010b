"""matplotlib figures that need no window and change no global setting."""

import io
from pathlib import Path

from minibert.errors import require_extra
from minibert.files import PathLike, staged_file

require_extra("matplotlib", "plot")

from matplotlib.backends.backend_agg import FigureCanvasAgg  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402
from matplotlib.font_manager import get_font_names  # noqa: E402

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
