"""The parts of the manual that come from the code. `python -m tests.manual [pictures]` rewrites them.

A table under `<!-- options: JOB -->` keeps its first column, and takes the rest from those options' fields. A
`text` block right after a `python` block is what that prints. `pictures` also renews the tutorial's
output and pictures, and the console's, which needs Chromium.
"""

import io
import re
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Literal, get_args, get_origin

from PIL import Image

from scanside.jobs.catalog import JOBS

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text("utf-8") for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
TUTORIAL = ROOT / "docs/tutorial.md"

OPTION_TABLE = re.compile(r"^<!-- options: (\w+) -->\n\n((?:\|.*\n)+)", re.M)
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)


def options_in(table):
    return re.findall(r"^\| `(\w+)`", table, re.M)


def option_row(name, field):
    meaning = " ".join(field.description.split()).replace("|", r"\|")
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    if any(f"`{choice}`" not in meaning for choice in choices):
        meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
    if isinstance(field.default, str | bool):
        default = f" `{field.default}`".lower()
    else:
        default = "" if field.default in (None, ()) else f" {field.default:g}"
    return f"| `{name}` |{default} | {meaning} |\n"


def with_fresh_tables(page):
    def table(match):
        fields = JOBS[match[1]].options.model_fields
        rows = "".join(option_row(name, fields[name]) for name in options_in(match[2]))
        return f"<!-- options: {match[1]} -->\n\n| Option | Default | Meaning |\n|---|---|---|\n{rows}"

    return OPTION_TABLE.sub(table, page)


def printed_by(code, names):
    with redirect_stdout(io.StringIO()) as output:
        exec(code, names)
    return output.getvalue()


def keep_picture(file, name):
    """In 256 colours, to keep it small."""
    small = Image.open(file).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=3)
    small.save(ROOT / "docs/pictures" / name, optimize=True)


def with_fresh_output(tutorial):
    """Runs the tutorial, and keeps its pictures."""
    names = {}

    def example(match):
        output = printed_by(match[1], names)
        return f"```python\n{match[1]}```\n" + (f"\n```text\n{output}```\n" if output else "")

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        tutorial = EXAMPLE.sub(example, tutorial)
        for picture in Path().glob("*.png"):
            keep_picture(picture, picture.name)
    return tutorial


def renew_console_picture():
    from tests.console.browser import Console, chromium
    from tests.servers import running

    with running() as server, chromium() as browser:
        console = Console(browser, server.url, "shim")
        console.button("Try a sample").click()
        console.settle()
        console.set(mode="slice")
        console.run()
        keep_picture(io.BytesIO(console.page.screenshot()), "console.png")


if __name__ == "__main__":
    if "pictures" in sys.argv:
        PAGES[TUTORIAL] = with_fresh_output(PAGES[TUTORIAL])
        renew_console_picture()
    for path, page in PAGES.items():
        path.write_text(with_fresh_tables(page), "utf-8", newline="\n")
