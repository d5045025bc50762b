"""The HTML report: one file, with no script and nothing to fetch. Every value is escaped."""

import base64
import io
from datetime import datetime
from functools import cache

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray
from PIL import Image

import scanside
from scanside.report.colours import table
from scanside.wording import join_ranges, region_title

_GRADIENT_STEP = 15


def render(page: str, **values: object) -> str:
    """`templates/<page>.html` with these values, the software's version and the time."""
    written = datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z")
    return (
        _templates()
        .get_template(f"{page}.html")
        .render(version=scanside.__version__, written=written, **values)
    )


def number(value: object) -> str:
    """Four significant digits, or a whole count."""
    if value is None:
        return "–"
    if isinstance(value, list | tuple):
        return ", ".join(map(number, value)) or "–"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("scanside.report"),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        number=number,
        data_url=_data_url,
        gradient=_gradient,
        ranges=join_ranges,
        path=_path,
        region_title=region_title,
    )
    return templates


def _data_url(image: Image.Image) -> str:
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=1)
    return "data:image/png;base64," + base64.b64encode(png.getbuffer()).decode()


def _path(segments: NDArray[np.intp]) -> str:
    return "".join(f"M{x} {y}{'h' if to > x else 'v'}1" for x, y, to, _ in segments.reshape(-1, 4).tolist())


def _gradient(colours: str) -> str:
    return ",".join(f"#{rgb.tobytes().hex()}" for rgb in table(colours)[::_GRADIENT_STEP])
