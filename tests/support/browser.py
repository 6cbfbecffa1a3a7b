"""Chromium from the PATH, driven by Playwright."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

_KEEP_TO_ITSELF = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
# It only ends a test that would hang.
_PATIENCE_MS = 90_000


@contextmanager
def chromium():
    program = shutil.which("chromium")
    assert program, "Chromium is missing; `make components` installs it"
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_KEEP_TO_ITSELF)
        yield browser
        browser.close()


@contextmanager
def new_tab(browser, **options):
    """With storage of its own. `page.errors` gathers what its console and its scripts complain of."""
    with browser.new_context(**options) as context:
        context.set_default_timeout(_PATIENCE_MS)
        page = context.new_page()
        page.errors = []
        page.on("console", lambda said: said.type in ("error", "warning") and page.errors.append(said.text))
        page.on("pageerror", lambda error: page.errors.append(error.stack or str(error)))
        yield page
