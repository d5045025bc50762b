"""The HTML report: one file, with no script and nothing to fetch. Every value is escaped."""

import base64
import io
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

import scanside
from scanside.report.colours import table
from scanside.report.pictures import Strip
from scanside.wording import join_ranges

_GRADIENT_STEP = 15


def render(job: str, summary: Mapping[str, Any], strips: Sequence[Strip], **more: object) -> str:
    """The page from `templates/<job>.html`, which gets `summary`, `strips` and `more`."""
    written = datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z")
    template = _templates().get_template(f"{job}.html")
    return template.render(
        summary=summary, strips=strips, version=scanside.__version__, written=written, **more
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
    templates.filters.update(number=number, data_url=_data_url, gradient=_gradient, ranges=join_ranges)
    return templates


def _data_url(image: Image.Image) -> str:
    png = io.BytesIO()
    image.save(png, "PNG", compress_level=1)
    return "data:image/png;base64," + base64.b64encode(png.getbuffer()).decode()


def _gradient(colours: str) -> str:
    return ",".join(f"#{rgb.tobytes().hex()}" for rgb in table(colours)[::_GRADIENT_STEP])
