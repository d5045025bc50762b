"""The HTML report beside its fit, the client beside plain HTTP, and the page on a whole knee in Chromium."""

import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import scanside
from benchmarks import loopback
from benchmarks.harness import Comparison, seconds
from scanside import samples
from tests import measured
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
    yield from _reports()
    with running() as server:
        yield _client(server)
        if CHROMIUM is None:
            print("The page is not timed: there is no chromium on PATH.", file=sys.stderr)
            return
        yield from _page(server)


def _reports():
    knee, head = samples.knee(loopback.KNEE_SHAPE), samples.head((96, 96, 32))
    flat = samples.knee((256, 256, 1))
    jobs = {
        "knee, 256×256×24×6": partial(scanside.fit_t1rho, knee.images, knee.tsl_ms, labels=knee.labels),
        "one knee slice": partial(scanside.fit_t1rho, flat.images, flat.tsl_ms),
        "one knee slice, model auto": partial(scanside.fit_t1rho, flat.images, flat.tsl_ms, model="auto"),
        "head by slice": partial(scanside.design_shim, head.b1, head.mask, mode="slice"),
        "one head slice": partial(scanside.design_shim, **loopback.one_slice()),
    }
    if measured.DATA.is_dir():
        jobs["measured knee"] = partial(scanside.fit_t1rho, *measured.knee())
        jobs["measured head"] = partial(scanside.design_shim, *measured.b1_set("head-7t")[:2])
    for name, job in jobs.items():
        whole, alone = seconds(lambda job=job: job().encode("html"), job)
        yield Comparison(f"Fit and report: {name}", whole, "the fit", alone, cost_at_most=10)


def _client(server):
    knee = samples.knee(loopback.KNEE_SHAPE)
    plain = partial(loopback.knee_call(knee).answer, loopback.connect(server))
    with scanside.Client(server.url) as client:
        ours, theirs = seconds(lambda: client.fit_t1rho(knee.images, knee.tsl_ms), plain, repeats=5)
    return Comparison("Client: knee, 256×256×24×6", ours, "plain HTTP, encoded beforehand", theirs)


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
            plain = loopback.timed(lambda: call.answer(loopback.connect(server)))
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
