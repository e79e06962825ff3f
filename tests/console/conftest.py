import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.console import TIMEOUT_S, ConsoleClient, find_free_port, launch_chromium, run_console
from tests.support.sites import Site

expect.set_options(timeout=TIMEOUT_S * 1000)


@pytest.fixture(scope="session")
def console_client(tmp_path_factory):
    """A console shared by all tests, each of which must therefore use distinct person ids."""
    site = Site(
        tmp_path_factory.mktemp("console") / "site",
        web={"port": find_free_port(), "names": ["Door.test"]},
        policy={"timezone": "Asia/Tokyo"},
    )
    with run_console(ConsoleClient(site)) as client:
        yield client


@pytest.fixture(scope="module")
def chromium_browser():
    with sync_playwright() as playwright, launch_chromium(playwright) as chromium:
        yield chromium


@pytest.fixture
def page_factory(chromium_browser):
    """Each page has its own cookies. A script error, a dialog or a CSP violation fails the test."""
    page_errors, pages = [], []

    def open_page(url, **options):
        pages.append(page := chromium_browser.new_page(timezone_id="America/Los_Angeles", **options))
        page.on("pageerror", page_errors.append)
        page.on("dialog", page_errors.append)
        page.on(
            "console",
            lambda message: "Content Security Policy" in message.text and page_errors.append(message.text),
        )
        page.goto(url)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert page_errors == []


@pytest.fixture
def open_as_operator(console_client, page_factory):
    """Signing in returns to the requested `path`."""

    def open_path(path, client=console_client, **options):
        page = page_factory(f"{client.url}{path}#{client.tokens['operator']}", **options)
        expect(page.locator("#state")).to_be_visible()
        return page

    return open_path
