"""Drives the console page in the system's Chromium, for tests and benchmarks."""

import os
import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
ACTIONS = {"shim": "Design shim", "t1rho": "Fit T1ρ"}
# The first request for a kernel compiles it.
_PATIENCE_MS = 120_000


@contextmanager
def chromium():
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--no-proxy-server"])


class Console:
    """One job's screen, at 1280×720, with what it asked for and what it logged."""

    def __init__(self, browser, url, job, path=""):
        self.url, self.job = url, job
        self.requests, self.errors = [], []
        self.page = page = browser.new_context(viewport={"width": 1280, "height": 720}).new_page()
        page.set_default_timeout(_PATIENCE_MS)
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.goto(f"{url}/{path}#{job}")
        self.main = page.locator(f"main[data-job={job}]")
        self.canvas = self.main.locator("canvas").last

    def button(self, name):
        return self.main.get_by_role("button", name=name, exact=True)

    def card(self, title):
        return self.main.get_by_role("region", name=title, exact=True)

    def rows(self, title):
        """The cells of a card's table, by the heading of their row."""
        cells = (
            self.card(title)
            .locator("tbody tr")
            .evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.textContent))")
        )
        return {heading: values for heading, *values in cells}

    def settle(self):
        expect(self.main.locator(".busy")).to_be_hidden()

    def drop(self, *paths, part=None):
        """A real drag of files or folders from the desktop, onto the picture or onto a part's row."""
        box = self.main.locator(f"[data-part={part}]" if part else ".stage").bounding_box()
        data = {"items": [], "files": [os.fspath(path) for path in paths], "dragOperationsMask": 1}
        place = {"x": box["x"] + 20, "y": box["y"] + 15, "data": data}
        devtools = self.page.context.new_cdp_session(self.page)
        for step in ("dragEnter", "dragOver", "drop"):
            devtools.send("Input.dispatchDragEvent", {"type": step, **place})
        row = self.main.locator(f"[data-part={part}]" if part else "[data-part]").first
        names = "|".join(re.escape(os.fspath(path).rpartition("/")[2]) for path in paths)
        expect(row).to_contain_text(re.compile(names))
        self.settle()

    def set(self, **options):
        for name, value in options.items():
            field = self.main.locator(f"[name={name}]")
            if not field.is_visible():
                self.main.get_by_text("More options").click()
            if field.evaluate("field => field.tagName") == "SELECT":
                field.select_option(value)
            else:
                field.fill(str(value))

    def run(self):
        self.button(ACTIONS[self.job]).click()
        self.settle()

    def try_sample(self):
        self.button("Try a sample").click()
        expect(self.canvas).to_be_visible()
        self.settle()

    def point(self, across, down):
        """A place on the picture, as fractions of its shorter side from its middle."""
        box = self.canvas.bounding_box()
        side = min(box["width"], box["height"])
        return box["x"] + box["width"] / 2 + across * side, box["y"] + box["height"] / 2 + down * side

    def draw(self, *corners):
        self.button("Draw region").click()
        first, *others = (self.point(*corner) for corner in corners)
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for corner in others:
            self.page.mouse.move(*corner)
        with self.page.expect_response(f"**/v1/{self.job}"):
            self.page.mouse.up()
        self.settle()

    def download(self, format):
        self.main.get_by_label("Format").select_option(format)
        with self.page.expect_download() as download:
            self.button("Download").click()
        return download.value.path().read_bytes()
