"""Drives report.html in Debian's Firefox over WebDriver BiDi. Playwright needs a build of its own."""

import json
import re
import subprocess

import pytest
from websockets.sync.client import connect

from tests.report.browsers import find_program

TIMEOUT_SECONDS = 90


class Tab:
    def __init__(self, socket):
        self.socket, self.faults = socket, []
        self.send("session.new", capabilities={})
        self.context = self.send("browsingContext.create", type="tab")["context"]
        self.send("session.subscribe", events=["log.entryAdded"], contexts=[self.context])

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        while (reply := json.loads(self.socket.recv(TIMEOUT_SECONDS)))["type"] == "event":
            self.faults.append(reply["params"]["text"])
        assert reply["type"] == "success", reply
        return reply["result"]

    def evaluate(self, expression):
        reply = self.send("script.evaluate", expression=expression, target={"context": self.context}, awaitPromise=True)
        assert reply["type"] == "success", reply
        return reply["result"]

    def value(self, expression):
        return json.loads(self.evaluate(f"drawn.then(() => JSON.stringify({expression}))")["value"])

    def wait_for(self, condition):
        self.evaluate(f"(async () => {{ while (!({condition})) await new Promise(requestAnimationFrame) }})()")

    def click(self, query):
        element = {"sharedId": self.evaluate(f"document.querySelector({query!r})")["sharedId"]}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": {"type": "element", "element": element}}
        actions = [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        mouse = {"type": "pointer", "id": "mouse", "actions": actions}
        self.send("input.performActions", context=self.context, actions=[mouse])


@pytest.fixture
def tab(tmp_path):
    command = [find_program("firefox-esr"), "--headless", "--offline", "--no-remote", "--profile", tmp_path]
    with subprocess.Popen([*command, "--remote-debugging-port", "0"], stderr=subprocess.PIPE, text=True) as firefox:
        try:
            address = next(found[0] for line in firefox.stderr if (found := re.search(r"ws://\S+", line)))
            with connect(f"{address}/session", proxy=None, open_timeout=TIMEOUT_SECONDS) as socket:
                yield Tab(socket)
        finally:
            firefox.terminate()


def test_watchlist_sort_and_navigation(tab, watchlist_result, tmp_path):
    (tmp_path / "report.html").write_text(watchlist_result.to_html(), encoding="utf-8")
    lasts = watchlist_result.table.groupby("symbol")["last"].first().sort_values()
    tab.send("browsingContext.navigate", context=tab.context, url=(tmp_path / "report.html").as_uri(), wait="complete")
    assert tab.value("[...document.querySelectorAll('.fold')].every(fold => !fold.open)")
    tab.click("#overview th:nth-child(2) button")
    assert tab.value("[...list.rows].map(row => row.cells[0].textContent)") == list(lasts.index)
    tab.click("#overview td button")
    tab.wait_for("main.hidden")
    assert tab.value("view.querySelector('.symbol').textContent") == lasts.index[0]
    assert tab.value("view.querySelector('.chart').data.at(-1).y.at(-1)") == pytest.approx(lasts.iloc[0], 1e-5)
    assert tab.value("!!view.querySelector('.chart .boxlayer path')")
    tab.evaluate("history.back()")
    tab.wait_for("!main.hidden")
    assert not tab.faults
