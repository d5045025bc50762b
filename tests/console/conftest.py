import pytest

from tests.servers import running

KEY = "a-key-for-tests"


@pytest.fixture(scope="package")
def server():
    with running() as started:
        yield started


@pytest.fixture(scope="package")
def guarded():
    """A service that needs `guarded.key`."""
    with running(api_key=KEY, max_files=50, max_upload_bytes="20MB") as started:
        started.key = KEY
        yield started


@pytest.fixture(scope="package")
def launched():
    from tests.console.browser import browsers

    with browsers() as launch:
        yield launch


@pytest.fixture
def browser(request, launched):
    """Chromium, or the one that a test's parameter names."""
    name = getattr(request, "param", "chromium")
    return launched(name) or pytest.skip(f"there is no {name} on PATH")


@pytest.fixture
def open_console(browser, server):
    """Opens a job's screen. It may ask no other host, and log no error but the `refusals`."""
    from tests.console.browser import Console

    opened = []

    def open_one(job, on=server, refusals=(), path=""):
        opened.append((Console(browser, on.url, job, path), refusals))
        return opened[-1][0]

    yield open_one
    for console, refusals in opened:
        console.page.context.close()
        own = (f"{console.url}/", f"blob:{console.url}/", "data:")
        assert [url for url in console.requests if not url.startswith(own)] == []
        assert [
            error for error in console.errors if not any(f"status of {code}" in error for code in refusals)
        ] == []
