"""A chart of the HTML report."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from matplotlib.axes import Axes

from raykt.reporting.drawing import create_figure, render_figure

_PAGE_WIDTH_INCHES = 11
_COLUMN_WIDTH_INCHES = 5.4


@dataclass(frozen=True)
class Chart:
    """A rendered SVG image, with its title and caption."""

    title: str
    caption: str
    svg: bytes
    wide: bool

    @classmethod
    def render(
        cls, title: str, caption: str, draw: Callable[[Axes], object], height: float = 3.3, wide: bool = False
    ) -> Self:
        """Render a chart with one set of axes.

        Args:
            title: The heading.
            caption: The text below the heading.
            draw: Draws the content on the axes.
            height: The height in inches.
            wide: Whether the chart spans the page instead of one column.
        """
        with create_figure(_PAGE_WIDTH_INCHES if wide else _COLUMN_WIDTH_INCHES, height) as figure:
            draw(figure.subplots())
            return cls(title, caption, render_figure(figure, "svg"), wide)
