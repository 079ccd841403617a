"""Figure creation and rendering for every plot. User text is never parsed as TeX, and no window is opened."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib as mpl
from matplotlib.figure import Figure

_STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "svg.fonttype": "none",  # the viewer's fonts render the text, so that any script is legible
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@contextmanager
def create_figure(width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of `width` by `height` inches. Call `render_figure` inside the block, where the style applies."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((width, height), dpi=150, layout="constrained")


def render_figure(figure: Figure, image_format: str, metadata: dict[str, str] | None = None) -> bytes:
    """Return `figure` as a file in `image_format`, such as "svg", with `metadata` embedded."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=image_format, metadata=metadata)
    return buffer.getvalue()
