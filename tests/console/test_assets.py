"""What the page is served with. The page itself is tested in a browser."""

import re
from pathlib import Path

import httpx
import pytest

import scanside
from scanside.api import console

STATIC = Path(console.__file__).with_name("static")


@pytest.fixture
def get(guarded):
    with httpx.Client(base_url=guarded.url, trust_env=False) as client:
        yield client.get


@pytest.mark.parametrize("page", ["/", "/docs"])
def test_a_page_and_all_that_it_names_come_from_the_service_without_a_key(get, page):
    reply = get(page)
    assert reply.headers["content-security-policy"].startswith("default-src 'self';")
    links = re.findall(r'(?:src|href)="(.+?)"', reply.text)
    assert links
    assert [link for link in links if "//" in link or get(link).status_code != 200] == []


def test_no_module_parses_text_as_markup():
    modules = STATIC.rglob("*.js")
    assert [
        path.name for path in modules if re.search(r"HTML\b|\beval\(|document\.write", path.read_text())
    ] == []


def test_the_samples_need_nothing_else(get):
    shim = scanside.design_shim(get("/console/samples/shim.zip").content)
    assert shim.overall.cov < 0.7 * shim.overall_baseline.cov
    fit = scanside.fit_t1rho(get("/console/samples/t1rho.zip").content)
    assert fit.regions[2].maps.t1rho_ms.median == pytest.approx(42, rel=0.02)
    assert get("/console/samples/other.zip").status_code == 404
