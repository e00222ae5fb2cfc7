from pathlib import Path

import pytest
lazy from playwright.sync_api import expect, sync_playwright

from tests.report.browsers import TIMEOUT_MS, find_program


@pytest.fixture(scope="session")
def shared():
    """The directory of real prices beside the checkout."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("needs ../shared")
    return directory


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium. Playwright runs an event loop in this thread until the module ends."""
    chromium = find_program("chromium")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        # Without a GPU, plain software compositing costs less than an emulated one.
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
