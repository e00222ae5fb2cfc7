"""Checks the links of each page, and runs its examples in order in a directory with prices.csv and market/."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.markets import market
from tests.panels import simulate_panel

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE_PATTERN = re.compile(r"^```(bash|python)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
INTERPRETERS = {"bash": ["bash", "-ec"], "python": [sys.executable, "-c"]}
BAR_COUNT = 600


def read_page(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE_PATTERN.search(read_page(page))], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    market(BAR_COUNT).to_csv(tmp_path / "prices.csv", index=False)
    (tmp_path / "market").mkdir()
    for seed, symbol in enumerate(["AAA", "BBB", "CCC"], 1):
        market(BAR_COUNT, seed).to_csv(tmp_path / "market" / f"{symbol}.csv", index=False)
    simulate_panel(10, 200).to_csv(tmp_path / "shares.csv", index=False)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "CANDLECAST_CACHE": str(tmp_path / "cache"),
    }
    examples = EXAMPLE_PATTERN.findall(read_page(page))
    for language, command in INTERPRETERS.items():
        if script := "\n".join(code for example_language, code in examples if example_language == language):
            process = subprocess.run([*command, script], cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_page(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read_page(target), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
