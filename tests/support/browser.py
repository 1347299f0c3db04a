"""Headless Chromium, driven by Playwright. It is the one on PATH, since Playwright's own needs a download."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

PATIENCE_MS = 90_000
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@asynccontextmanager
async def chromium():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    assert path, "The dashboard's tests need Chromium on PATH. On Debian: apt-get install chromium"
    expect.set_options(timeout=PATIENCE_MS)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=_QUIET)
        try:
            yield browser
        finally:
            await browser.close()


@asynccontextmanager
async def visit(browser, url, *, tolerating=(), **options):
    """A page, which must log no error but those tolerated, open no dialog and ask no other origin for anything."""
    context = await browser.new_context(**({"viewport": {"width": 1280, "height": 800}} | options))
    context.set_default_timeout(PATIENCE_MS)
    page, errors, requests = await context.new_page(), [], []
    page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("dialog", lambda dialog: errors.append(f"a dialog opened: {dialog.message}"))
    context.on("request", lambda request: requests.append(request.url))
    try:
        await page.goto(url)
        yield page
    finally:
        await context.close()
        assert all(any(text in error for text in tolerating) for error in errors), errors
    assert all(each.startswith(url.partition("#")[0]) for each in requests), requests
