"""Driving the web page in headless Chromium."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from kit.driver import SLOWDOWN, lacking

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_PATIENCE = 20_000 * SLOWDOWN


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or lacking(f"needs {names[0]}")


@contextmanager
def chromium():
    path = program("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=_PATIENCE)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=_QUIET) as browser:
        yield browser


@contextmanager
def serving(lab, *options):
    """Yields the page's address."""
    with lab.background("ui", *options) as server:
        line = server.stdout.readline()
        assert line, server.stderr.read()
        yield line.split()[-1]
        server.terminate()
        complaints = server.stderr.read()
        assert server.wait() == 0 and "Traceback" not in complaints, complaints


@contextmanager
def visiting(browser, url, **options):
    """Fails if the page throws, breaks its content policy, or asks for anything outside its own address."""
    problems = []
    with browser.new_context(**{"viewport": {"width": 1440, "height": 900}} | options) as context:
        page = context.new_page()
        page.set_default_timeout(_PATIENCE)
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("console", lambda said: "Content Security Policy" in said.text and problems.append(said.text))
        page.on("request", lambda request: request.url.startswith(url) or problems.append(request.url))
        page.goto(url)
        yield page
    assert problems == []


def part(page, key):
    """A button of the map, with the marks and faults beside it."""
    return page.locator(f'#map .spot:has(> [data-key="{key}"])')


def walk(page, source, destination, **fields):
    page.get_by_role("tab", name="Packet walk").click()
    for name, value in {"from": source, "to": destination, "port": "", "size": "", **fields}.items():
        page.fill(f"#walk [name={name}]", str(value))
    with page.expect_response("**/api/trace*"):
        page.get_by_role("button", name="Send").click()
