"""Drives the app in headless Chromium, with one server and one browser context for all tests."""

# ruff: noqa: F811

import re
from itertools import pairwise
from threading import Thread

import pandas as pd
import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server

from tests.app.conftest import TOKEN, encode_file
from tests.data.providers.mock_server import server  # noqa: F401
from tests.markets import market
from tests.report.browsers import find_clipped_elements, open_folds, open_tab

PRICES, OTHER_PRICES = market(200, freq="B"), market(200, seed=1, freq="B")
LAST_CLOSE = PRICES["Close"].iloc[-1]
DAY_FIRST = market(12, freq="D", end="2024-05-12").assign(Date=lambda table: table["Date"].dt.strftime("%d/%m/%Y"))


@pytest.fixture(scope="module")
def http_server():
    http_server = make_server("127.0.0.1", 0, None, threaded=True)
    Thread(target=http_server.serve_forever, args=(0.02,), daemon=True).start()
    yield http_server
    http_server.shutdown()


@pytest.fixture(scope="module")
def tab(browser, http_server):
    with open_tab(browser, f"http://127.0.0.1:{http_server.port}/", allowed_messages=["ERR_CONNECTION_REFUSED"]) as tab:
        yield tab


@pytest.fixture
def app(start_app, http_server):
    app = start_app(port=http_server.port)
    app.post("update", form="watchlist", models="naive", horizon="3")
    http_server.app = app.application
    return app


@pytest.fixture
def visit(app, tab):
    """Opens a path of the app with its token."""

    def visit_path(path="/"):
        tab.goto(f"{app.url}{path}{'&' if '?' in path else '?'}token={TOKEN}")
        return tab

    tab.set_viewport_size({"width": 1280, "height": 800})
    yield visit_path
    tab.goto("about:blank")


def drop_files(page, files):
    contents = {name: list(encode_file(content)) for name, content in files.items()}
    page.evaluate(
        """files => {
            const dataTransfer = new DataTransfer();
            for (const [name, bytes] of Object.entries(files))
                dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
            document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }""",
        contents,
    )


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def enter_text(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.get_by_label(label, exact=True).press("Tab")


def wait_for_requests(page):
    page.evaluate("import('/static/client.js').then(client => client.startPolling())")


def get_figure(page, label):
    return page.locator(f".figures div:has(dt:text-matches('^{label}')) b").first


def get_range(chart, axis):
    return chart.evaluate(f"chart => chart.layout.{axis}.range")


def test_each_file_has_own_status_and_answers(app, visit):
    page = visit()
    drop_files(page, {"photo.jpg": bytes(range(256)) * 9, "EU.csv": DAY_FIRST})
    expect(page.locator(".source", has_text="photo.jpg")).to_contain_text("Left out")
    click_button(page.locator(".source", has_text="EU.csv"), "Day first")
    expect(page.locator("#row-EU")).to_contain_text("2024-05-12")
    monthly = market(60, freq="MS", end="2022-12-01").assign(Date=lambda table: table["Date"].dt.strftime("%m/%d/%Y"))
    page.get_by_label("Price files").set_input_files(
        {"name": "US.csv", "mimeType": "text/csv", "buffer": encode_file(monthly)}
    )
    expect(page.locator(".watchlist", has_text="Monthly bars")).to_contain_text(re.compile("US.*2022-12-01", re.S))
    assert app.workspace.library.readings["US.csv"].form.values == {}
    assert [reading.name for reading in app.workspace.library.selection.readings] == ["EU.csv", "US.csv"]
    page.get_by_role("link", name="Data").click()
    click_button(page, "Remove Date order of EU.csv")
    expect(page.get_by_role("button", name="Month first")).to_be_visible()


def test_tickers_are_fetched_from_providers(server, app, visit):
    page = visit()
    page.keyboard.press("/")
    page.keyboard.type("../prices.csv\n")
    expect(page.locator("#add")).to_contain_text("is not a ticker")
    page.get_by_label("Tickers").fill("aapl, BTC/USDT NOPE")
    page.keyboard.press("Enter")
    expect(page.locator(".watchlist td.symbol")).to_have_count(2)
    expect(page.locator(".watchlist .range i")).to_have_count(2)
    expect(page.locator(".source", has_text="yahoo:NOPE")).to_contain_text("Left out")
    row = page.locator(".watchlist tbody tr", has_text="BTC/USDT")
    expect(row).to_contain_text("2024-06-27")
    server.now += pd.Timedelta(days=1)
    click_button(page, "Refresh prices")
    expect(row).to_contain_text("2024-06-28")
    app.wait_until_idle()


def test_removal_can_be_undone(app, visit):
    app.upload({"AAA.csv": PRICES, "BBB.csv": OTHER_PRICES})
    page = visit("/data")
    click_button(page, "Remove all")
    expect(page.locator(".welcome")).to_be_visible()
    page.reload()
    click_button(page, "Undo")
    expect(page.locator(".source", has_text="200 daily bars")).to_have_count(2)


def test_sort_rank_keyboard_navigation_and_symbol_download(app, visit):
    tables = {f"S{seed}": market(160, seed, freq="B") for seed in range(10)}
    app.upload({"all.csv": pd.concat(table.assign(Symbol=name) for name, table in tables.items())})
    expected = sorted(tables, key=lambda name: -tables[name]["Close"].iloc[-1])
    app.post("run", form="rank", ranker="momentum")
    page = visit()
    assert "token" not in page.url
    click_button(page, "Rank")
    expect(page.locator("td.rank")).to_have_text([str(rank) for rank in range(1, 11)])
    click_button(page, "Last")
    expect(page.locator(".watchlist h2")).to_contain_text("by last, descending")
    expect(page.locator("td.symbol")).to_have_text(expected)
    for key in ("j", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_contain_text(expected[1])
    page.keyboard.press("j")
    expect(page.locator("h1")).to_contain_text(expected[2])
    page.get_by_text("Export").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="forecast.csv").click()
    assert set(pd.read_csv(download.value.path())["symbol"]) == {expected[2]}
    page.go_back()
    expect(page.locator("h1")).to_contain_text(expected[1])
    page.go_back()
    expect(page.locator("td.symbol")).to_have_text(expected)


def test_levels_follow_typing_dragging_and_keys_after_reload(app, visit):
    app.upload({"AAA.csv": PRICES})
    app.post("update", form="symbol:AAA", stop="-8%", take="+3%")
    page = visit("/forecast?symbol=AAA")
    page.reload()
    probability, stop = get_figure(page, "Stop"), page.get_by_label("Stop-loss", exact=True)
    expect(probability).to_have_text("<1%")
    enter_text(page, "Stop-loss", f"{0.98 * LAST_CLOSE:.2f}".replace(".", ","))
    handle = page.get_by_role("slider", name="Stop-loss")
    expect(handle).to_contain_text(f"{0.98 * LAST_CLOSE:.2f}")
    wait_for_requests(page)
    typed_probability = int(probability.inner_text().rstrip("%"))
    box, (low, high) = handle.bounding_box(), get_range(page.locator(".chart").first, "yaxis")
    plot_height = page.locator(".nsewdrag, .ewdrag").first.bounding_box()["height"]
    page.mouse.move(box["x"] + 200, y := box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + 200, y - 0.01 * LAST_CLOSE / (high - low) * plot_height, steps=3)
    page.mouse.up()
    expect(handle).to_contain_text("%")
    dragged_stop = float(stop.input_value())
    assert dragged_stop == pytest.approx(0.99 * LAST_CLOSE, 1e-3)
    assert int(probability.inner_text().rstrip("%")) > typed_probability + 10
    for _ in range(3):
        handle.press("ArrowDown")
    expect(handle).to_contain_text("%")
    expect(handle).to_be_focused()
    assert float(app.workspace.state.forms["symbol:AAA"]["stop"]) < dragged_stop
    enter_text(page, "Stop-loss", "low")
    expect(stop).to_have_accessible_description(re.compile("Stop-loss “low”"))
    expect(page.locator("#probabilities")).to_be_empty()


def test_ambiguous_amount_is_asked_about_at_its_field(app, visit):
    app.upload({"AAA.csv": PRICES})
    page = visit("/forecast")
    click_button(page, "Draw a short trade")
    expect(page.get_by_role("slider")).to_have_count(2)
    enter_text(page, "Amount to risk", "1.000")
    expect(page.get_by_label("Amount to risk")).to_have_accessible_description(re.compile("may mean 1 or 1,000"))
    click_button(page, "1,000")
    expect(page.locator("#position")).to_contain_text(re.compile("To lose 1,?000 .* sell short"))
    enter_text(page, "Horizon", "0")
    expect(page.get_by_label("Horizon")).to_have_accessible_description(re.compile("Horizon “0”"))
    expect(page.locator(".banner")).to_contain_text("Out of date")


def test_repeated_submission_keeps_evidence_and_zoom_keeps_forecast(app, visit):
    app.upload({"AAA.csv": PRICES})
    results, page = dict(app.workspace.scheduler.results), visit("/forecast")
    page.get_by_text("The backtest").click()
    expect(page.locator("#evidence .verdict")).to_have_count(3)
    for _ in range(2):
        page.get_by_label("Horizon").press("Enter")
        click_button(page.locator("#price-chart"), "Zoom in")
    wait_for_requests(page)
    assert app.workspace.scheduler.results == results
    expect(page.locator("#evidence .verdict").first).to_be_visible()
    start, end = get_range(page.locator(".chart").first, "xaxis")
    assert "2024-06-01" < start < "2024-06-24" < "2024-07-03" == end[:10]


def test_portfolio_weights_end_date_and_broker_export(app, visit):
    app.upload({"AAA.csv": PRICES})
    page = visit("/portfolio")
    page.get_by_label("Positions by").select_option("weight")
    for row, (symbol, weight) in enumerate([("AAA", "60%"), ("CASH", "40")], 1):
        enter_text(page, f"Symbol {row}", symbol)
        enter_text(page, f"Amount {row}", weight)
    expect(get_figure(page, "Net total")).to_have_text("100.0%")
    page.get_by_label("Model").select_option("naive")
    enter_text(page, "End date", "31 May 2024")
    click_button(page, "Measure risk")
    expect(page.locator("#result")).to_contain_text("As of 2024-05-31")
    result = app.workspace.scheduler.results["portfolio"].value
    assert result.holdings.set_index("symbol")["weight"]["AAA"] == pytest.approx(0.6)
    expect((chart := page.locator("#result .chart").first).locator(".trace").first).to_be_attached()
    low, high = get_range(chart, "yaxis")
    lowest, highest = chart.evaluate("chart => [0, 1].map(index => chart.data[index].y.at(-1))")
    assert abs(highest - lowest) > 0.3 * (high - low), "the 90% range must fill the chart"
    app.upload({"BBB.csv": OTHER_PRICES})
    assert str(app.workspace.library.selection.prices["BBB"].times[-1].date()) == "2024-06-28"
    page.reload()
    expect(page.get_by_label("End date")).to_have_value("31 May 2024")
    enter_text(page, "End date", "")
    drop_files(page, {"positions.csv": b"Symbol,Qty,Market Value\nAAA,10,900\nBBB,-2,-200\nZZZ,1,50\n"})
    expect(page.locator("#positions tbody tr", has_text="BBB")).to_contain_text("Short")
    expect(get_figure(page, "Net total")).to_have_text("750.00")
    expect(page.get_by_role("status").filter(has_text="Out of date")).to_be_visible()
    click_button(page, "Leave them out")
    expect(page.get_by_label("Exclude")).to_have_value("ZZZ")
    click_button(page, "Measure risk")
    expect(page.locator("#result")).to_contain_text("As of 2024-06-28")


def test_tutorial_layers_double_click_cancel_and_loss_axis(app, visit):
    app.upload({"AAA.csv": PRICES})
    page = visit("/tutorials")
    click_button(page, "Add a layer")
    enter_text(page, "Units in layer 2", "many")
    expect(page.get_by_label("Units in layer 2")).to_have_accessible_description(re.compile("Units “many”"))
    enter_text(page, "Units in layer 2", "200")
    click_button(page, "Remove layer 1")
    expect(page.get_by_label("Units in layer 1")).to_have_value("200")
    enter_text(page, "Epochs", "100000")
    page.get_by_role("button", name="Train").dblclick()
    expect(page.locator("#live-loss .scatterlayer .trace").first).to_be_attached()
    expect(page.locator(".error:visible, #message:visible")).to_have_count(0)
    click_button(page, "Cancel")
    expect(page.get_by_role("alert").filter(has_text="Cancelled.")).to_be_visible()
    enter_text(page, "Epochs", "60")
    click_button(page, "Train")
    expect(page.locator("#training .sheet.layers")).to_contain_text("Dense 200")
    expect(page.locator("#training")).to_contain_text(re.compile("predicted and actual.*loss.*no change", re.S))
    loss = page.locator("#training .chart").nth(1)
    expect(loss.locator(".ytick").first).to_be_attached()
    assert loss.evaluate("chart => chart.layout.yaxis.type") == "log"
    boxes = sorted((tick.bounding_box() for tick in loss.locator(".ytick").all()), key=lambda box: box["y"])
    assert all(upper["y"] + upper["height"] < lower["y"] for upper, lower in pairwise(boxes))


def test_page_recovers_from_second_tab_and_restart(app, visit, start_app, http_server):
    app.upload({"AAA.csv": PRICES})
    page = visit()
    app.upload({"AAA.csv": PRICES[:-1]})
    expect(page.locator("#row-AAA")).to_contain_text("2024-06-27")
    page.route("**/*", lambda route: route.abort("connectionrefused"))
    enter_text(page, "Horizon", "7")
    expect(page.locator("#offline")).to_be_visible()
    wait_for_requests(page)
    restarted = start_app(port=http_server.port, token="another")
    http_server.app = restarted.application
    restarted.upload({"BBB.csv": OTHER_PRICES})
    page.unroute("**/*")
    expect(page.locator("#row-BBB")).to_be_visible()
    expect(page.locator("#offline")).to_be_hidden()
    expect(page.get_by_label("Horizon")).to_have_value("3")


def test_phone_clips_nothing(app, visit):
    name = "A rather long name of a fund"
    app.upload({f"{name}.csv": PRICES, "BBB.csv": OTHER_PRICES})
    app.post("update", form=f"symbol:{name}", stop="-2%", take="+3%")
    app.post("update", {"symbol.0": name, "amount.0": "1234567", "symbol.1": "BBB", "amount.1": "9"}, form="holdings")
    app.post("run", form="portfolio", models="naive", horizon="2")
    page = visit()
    page.set_viewport_size({"width": 390, "height": 800})
    for link in (name, "Rank", "Portfolio", "Tutorials", "Data", "Watchlist"):
        page.get_by_role("link", name=link, exact=True).click()
        expect(page.locator("h1").first).to_contain_text(link)
        wait_for_requests(page)
        if link == name:
            expect(page.locator(".banner")).to_be_in_viewport(ratio=1)
            page.locator("#paths summary").click()
            label = page.locator("#paths .annotation", has_text="Stop-loss").locator("rect.bg")
            expect(label).to_have_css("fill-opacity", "1")
        open_folds(page)
        assert not find_clipped_elements(page), link
