"""The console page on a whole knee, in Chromium."""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import loopback
from benchmarks.harness import Comparison, timed
from scanside import samples
from tests.console.browser import CHROMIUM, Console, chromium
from tests.formats import scans
from tests.servers import running

_WHOLE_KNEE = (512, 512, 80)
_TSL_MS = (1.0, 10.0, 30.0, 60.0)
_RESPONSE_BUDGET_S = 0.1

# Each is timed by the page's own clock, from the user's act until the frame that answers it is painted.
_PAINTED = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
_FIRST_PICTURE = f"""async (main) => {{
    const start = performance.now();
    main.querySelector("form").requestSubmit();
    await new Promise((done, fail) => {{
        const error = main.querySelector(".error");
        new MutationObserver(done).observe(main.querySelector(".stage"), {{ childList: true }});
        new MutationObserver(() => fail(error.textContent)).observe(error, {{ childList: true }});
    }});
    {_PAINTED};
    return (performance.now() - start) / 1000;
}}"""
_WATCH = f"""(type) => {{
    window.answered = new Promise((resolve) => addEventListener(type, async (event) => {{
        {_PAINTED};
        resolve((performance.now() - event.timeStamp) / 1000);
    }}, {{ once: true, capture: true }}));
}}"""


def run():
    if CHROMIUM is None:
        print("The page is not timed: there is no chromium on PATH.", file=sys.stderr)
        return
    with running() as server:
        yield from _page(server)


def _page(server):
    # Simulating ten slices and repeating them is quicker than simulating eighty.
    slab = samples.knee((*_WHOLE_KNEE[:2], 10), _TSL_MS).images.round().astype(np.uint16)
    files = scans.uploads(
        scans.one_series(
            slab.repeat(_WHOLE_KNEE[2] // 10, axis=2), scans.affine_of(), _TSL_MS, SeriesDescription="T1rho"
        )
    )
    tsl_ms = ",".join(map(str, _TSL_MS))
    call = loopback.Call.of("t1rho", [("images", file.content) for file in files], tsl_ms=tsl_ms)
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        console = Console(browser, server.url, "t1rho")
        console.drop(scans.folder_of(files, Path(folder)))
        console.set(tsl_ms=tsl_ms)
        rounds = []
        # The page has read the files by the press, as the plain request has encoded its body.
        for _ in range(8):
            plain = timed(lambda: call.answer(loopback.connect(server)))
            rounds.append((console.main.evaluate(_FIRST_PICTURE), plain))
            console.settle()
        ours, plain = map(statistics.median, zip(*rounds[1:], strict=True))
        yield Comparison(
            "Page: first picture, 512×512×80×4 DICOM", ours, "plain HTTP", plain, cost_at_most=1.5
        )

        page = console.page
        acts = {
            "a click on a voxel": (
                "pointerdown",
                lambda step: page.mouse.click(*console.point(step / 50, 0)),
            ),
            "the next slice": ("keydown", lambda step: page.keyboard.press("PageUp")),
        }
        for name, (event, act) in acts.items():
            times = []
            for step in range(15):
                page.evaluate(_WATCH, event)
                act(step)
                times.append(page.evaluate("answered"))
            what = f"Page: {name}, slowest of 15"
            yield Comparison(what, max(times), "the budget", _RESPONSE_BUDGET_S, cost_at_most=1)
