"""Drives the console page in the system's Chromium or Firefox, for tests and benchmarks."""

import base64
import os
import re
import shutil
from contextlib import contextmanager
from functools import cache

from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
ACTIONS = {"shim": "Design shim", "pulse": "Design pulse", "t1rho": "Fit T1ρ"}
# The first request for a kernel compiles it.
_PATIENCE_MS = 120_000
# Nothing can drag from the desktop in Firefox, so the page gets the same event with files made in it.
_DROP = """(target, files) => {
    const dataTransfer = new DataTransfer();
    for (const [name, text] of files) dataTransfer.items.add(new File([Uint8Array.fromBase64(text)], name));
    target.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
# Nor does Playwright get Firefox's downloads, so this takes the file that the page hands to the browser.
_CATCH_DOWNLOAD = """async (button) => {
    const file = await new Promise((resolve) => {
        URL.createObjectURL = (blob) => resolve(blob);
        HTMLAnchorElement.prototype.click = () => {};
        button.click();
    });
    return (await file.bytes()).toBase64();
}"""


@contextmanager
def chromium():
    with browsers() as launched:
        yield launched("chromium")


@contextmanager
def browsers():
    """A function that gives the browser of a name, launched once, or None where it is not installed."""
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:

        @cache
        def launched(name):
            if name == "chromium":
                return CHROMIUM and playwright.chromium.launch(
                    executable_path=CHROMIUM, args=["--no-proxy-server"]
                )
            # The stock Firefox, through WebDriver BiDi.
            direct = {"network.proxy.type": 0}
            return FIREFOX and playwright.firefox.launch(
                channel="moz-firefox", executable_path=FIREFOX, firefox_user_prefs=direct
            )

        yield launched


class Console:
    """One job's screen, at 1280×720, with what it asked for and what it logged."""

    def __init__(self, browser, url, job, path=""):
        self.url, self.job = url, job
        self.requests, self.errors = [], []
        self.is_chromium = browser.browser_type.name == "chromium"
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

    def assert_warns_of(self, warnings):
        """The page gives each option its label in place of its name."""
        shown = self.main.locator(".warnings li").all_inner_texts()
        assert len(shown) == len(warnings)
        for text, warning in zip(shown, warnings, strict=True):
            assert re.fullmatch(r"\S+".join(map(re.escape, re.split("“.*?”", text))), warning)

    def settle(self):
        expect(self.main.locator(".busy")).to_be_hidden()

    def drop(self, *paths, part=None):
        """A real drag of files or folders from the desktop, onto the picture or onto a part's row."""
        target = self.main.locator(f"[data-part={part}]" if part else ".stage")
        self._reveal(target)
        if self.is_chromium:
            target.scroll_into_view_if_needed()
            box = target.bounding_box()
            data = {"items": [], "files": [os.fspath(path) for path in paths], "dragOperationsMask": 1}
            devtools = self.page.context.new_cdp_session(self.page)
            for step in ("dragEnter", "dragOver", "drop"):
                devtools.send(
                    "Input.dispatchDragEvent",
                    {"type": step, "x": box["x"] + 20, "y": box["y"] + 15, "data": data},
                )
        else:
            target.evaluate(
                _DROP, [[path.name, base64.b64encode(path.read_bytes()).decode()] for path in paths]
            )
        names = "|".join(re.escape(os.fspath(path).rpartition("/")[2]) for path in paths)
        expect(self.main.locator(".file-name").filter(has_text=re.compile(names)).first).to_be_attached()
        self.settle()

    def set(self, **options):
        for name, value in options.items():
            field = self.main.locator(f"[name={name}]")
            self._reveal(field)
            if field.evaluate("field => field.tagName") == "SELECT":
                field.select_option(value)
            else:
                field.fill(str(value))

    def _reveal(self, row):
        if not row.is_visible():
            self.main.get_by_text("More options").click()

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

    def draw(self, *corners, shape="draw", wait=True):
        self.button("Draw region").click()
        self.main.get_by_label("Shape to draw").select_option(shape)
        first, *others = (self.point(*corner) for corner in corners)
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for corner in others:
            self.page.mouse.move(*corner)
        self.page.mouse.up()
        if wait:
            self.settle()

    def download(self, format):
        self.main.get_by_label("Format").select_option(format)
        if not self.is_chromium:
            return base64.b64decode(self.button("Download").evaluate(_CATCH_DOWNLOAD))
        with self.page.expect_download() as download:
            self.button("Download").click()
        return download.value.path().read_bytes()
