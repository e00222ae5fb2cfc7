"""Helpers of the browser tests."""

import os
import shutil
from contextlib import contextmanager

import pytest

TIMEOUT_MS = 60_000
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


def find_program(program):
    """Return the path of `program`. If it is missing, fail in CI and skip elsewhere."""
    if not (path := shutil.which(program)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {program} on PATH")
    return path


@contextmanager
def open_tab(browser, url_prefix, allowed_messages=(), **device):
    """Yield a page. Fail on a console message, an error, a dialog, or a request outside `url_prefix`."""
    faults = []
    with browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | device) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.on("request", lambda request: request.url.startswith(url_prefix) or faults.append(request.url))
        context.on("console", lambda message: faults.append(message.text))
        context.on("weberror", lambda error: faults.append(str(error.error)))
        context.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        yield context.new_page()
    faults = [fault for fault in faults if not any(text in fault for text in allowed_messages)]
    assert not faults, faults


def open_folds(page):
    page.evaluate("document.querySelectorAll('.fold').forEach(fold => fold.open = true), fitTables(), drawCharts()")


def find_clipped_elements(page):
    """Return the markup of each visible table, cell or control that overflows its box or the viewport."""
    return page.evaluate(
        """() => [...document.querySelectorAll("html, .sheet, th, td, input:not([type=file]), select, button")]
            .filter(element => element.checkVisibility())
            .filter(element => element.scrollWidth > element.clientWidth + 1
                || element.getBoundingClientRect().right > document.documentElement.clientWidth + 1)
            .map(element => element.outerHTML.slice(0, 120))"""
    )
