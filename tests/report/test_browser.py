"""Drives report.html in headless Chromium."""

import re
from contextlib import contextmanager

import pandas as pd
import pytest
from playwright.sync_api import expect

import candlecast as cc
from tests.markets import market, sessions
from tests.report.browsers import PHONE, find_clipped_elements, open_folds, open_tab


@pytest.fixture
def open_page(browser, tmp_path):
    """Opens a result's page, and fails on any console message, error, dialog or request."""

    @contextmanager
    def open_(result, **device):
        (tmp_path / "report.html").write_text(result.to_html(), encoding="utf-8")
        address = (tmp_path / "report.html").as_uri()
        with open_tab(browser, address, offline=True, **device) as page:
            page.goto(address)
            page.evaluate("drawn")
            yield page

    return open_


@pytest.fixture(scope="module")
def long_watchlist_result():
    prices = pd.concat(market(120, seed).assign(Symbol=f"S{seed:02}") for seed in range(40))
    return cc.forecast(prices, models="drift", horizon=2, backtest=False, jobs=1)


def get_range(chart, axis):
    return chart.evaluate(f"chart => chart.layout.{axis}.range")


def test_chart_hover_and_zoom(open_page, single_result):
    with open_page(single_result) as page:
        fan, end = page.locator(".chart").first, single_result.table.query("model == 'drift'").iloc[-1]
        expect(page.locator(".banner")).to_be_in_viewport(ratio=1)
        expect(fan.locator(".boxlayer path.box").first).to_be_attached()
        box = fan.locator(".annotation", has_text=f"{end['q0.5']:.2f}").bounding_box()
        page.mouse.move(box["x"] - 4, box["y"])
        expect(fan.locator(".hoverlayer")).to_contain_text(f"{end['q0.05']:.2f} to {end['q0.95']:.2f}")
        expect(fan.locator(".hoverlayer")).to_contain_text("Median")
        page.mouse.move(box["x"] - 300, box["y"])
        page.mouse.down()
        page.mouse.move(box["x"] - 600, box["y"], steps=2)
        page.mouse.up()
        page.wait_for_function("document.querySelector('.chart').layout.xaxis.range[1] < '2024-06-28'")
        assert fan.locator(".modebar-btn").count() == 6, "a button that uploads the chart must not creep in"
        expect(page.get_by_text(re.compile("The data ends on|days old")).filter(visible=True)).to_have_count(1)
        page.get_by_role("link", name="Evidence").click()
        expect(page.locator("#models .chart:has(.scatterlayer .trace path)")).to_have_count(3)


def test_page_states_its_age_when_opened_later(browser, tmp_path):
    today = pd.Timestamp.now("UTC").normalize().tz_localize(None)
    result = cc.forecast(market(60, end=today - pd.Timedelta(days=1)), models="naive", backtest=False, jobs=1)
    (path := tmp_path / "report.html").write_text(result.to_html(), encoding="utf-8")
    with open_tab(browser, path.as_uri()) as page:
        page.clock.set_fixed_time((today + pd.Timedelta(days=9, hours=12)).timestamp())
        page.goto(path.as_uri())
        expect(page.locator("header")).to_contain_text("10 days old today")


def test_intraday_chart_draws_candles_and_periods(open_page):
    with open_page(cc.forecast(sessions(3), models="naive", backtest=False, jobs=1)) as page:
        expect(page.locator(".chart .boxlayer path.box").first).to_be_attached()
        page.get_by_role("button", name="1H", exact=True).click()
        start, end = get_range(page.locator(".chart").first, "xaxis")
        assert end - start == 12 + 10


def test_price_axis_fits_period_and_zoom_keeps_forecast(open_page, single_result):
    closes = single_result.run.prices["ONE"].close
    with open_page(single_result) as page:
        fan, spans = page.locator(".chart").first, []
        for label, bar_count in (("All", 700), ("6M", 183), ("1M", 31)):
            page.get_by_role("button", name=label, exact=True).click()
            low, high = get_range(fan, "yaxis")
            assert low < closes[-bar_count:].min() < closes[-bar_count:].max() < high
            spans.append(high - low)
        assert spans[0] > spans[1] > spans[2]
        for _ in range(4):
            fan.get_by_role("button", name="Zoom in").click()
            start, end = get_range(fan, "xaxis")
            assert "2024-06-10" < start < "2024-06-24" < "2024-07-03" == end[:10]


def test_watchlist_sort_search_and_navigation(open_page, watchlist_result, markup_symbols):
    ends = watchlist_result.table.query("model == 'drift' and step == 3").set_index("symbol")
    with open_page(watchlist_result) as page:
        names = page.locator("#overview tbody tr:visible td:first-child")
        for ascending in (True, False):
            page.locator("#overview th", has_text="close").click()
            expect(names).to_have_text(list(ends["last"].sort_values(ascending=ascending).index))
            expect(page.locator("#overview h2")).to_contain_text(
                f"by last close, {'ascending' if ascending else 'descending'}"
            )
        for index, symbol in enumerate(markup_symbols):
            page.locator("#overview").get_by_role("button", name=symbol, exact=True).click()
            expect(page.locator("#view .symbol")).to_have_text(symbol)
            page.evaluate("drawn")
            fan = page.locator("#view .chart").first
            expect(fan).to_be_in_viewport(ratio=1)
            assert fan.evaluate("chart => chart.data.at(-1).y.at(-1)") == pytest.approx(ends["last"][symbol], 1e-5)
            assert "together" not in page.locator("body").inner_text(), "pooled figures must not pass for its own"
            if index % 2:
                page.evaluate("history.back()")
            else:
                page.get_by_role("button", name="All 8 symbols").click()
            expect(page.locator("#overview [aria-current]")).to_be_in_viewport()
        expect(page.locator("main img, main a, #view img, #view a")).to_have_count(0)
        page.locator("#overview").get_by_label("Find a symbol").fill("bb")
        expect(names).to_have_text(["BBB"])


def test_long_list_shows_count_and_sorts_all_rows(open_page, long_watchlist_result):
    with open_page(long_watchlist_result) as page:
        names = page.locator("#overview tbody tr:visible td:first-child")
        for _ in range(2):
            page.locator("#overview th", has_text="Symbol").click()
        expect(names).to_have_text([f"S{index}" for index in range(39, 9, -1)])
        page.locator("#overview").get_by_role("button", name="Showing 30 of 40").click()
        names.nth(35).click()
        page.get_by_role("button", name="Next", exact=True).click()
        expect(page.locator("#view .symbol")).to_have_text("S03")
        page.go_back()
        expect(page.locator("#overview [aria-current]")).to_be_in_viewport()


def test_csv_download(open_page, watchlist_result):
    ends = watchlist_result.table.query("model == 'drift' and step == 3").set_index("symbol")
    with open_page(watchlist_result) as page:
        with page.expect_download() as download:
            page.locator("#overview").get_by_role("button", name="Download CSV").click()
        table = pd.read_csv(download.value.path()).set_index("symbol")
        page.locator("#overview").get_by_role("button", name="BBB").click()
        page.get_by_text("BBB, step by step").click()
        with page.expect_download() as download:
            page.locator("#view").get_by_role("button", name="Download CSV").click()
        assert pd.read_csv(download.value.path())[["symbol", "step"]].to_numpy().tolist() == [
            ["BBB", step] for step in (1, 2, 3)
        ]
    assert table.loc["'=1+1", "q0.05"] == pytest.approx(ends.loc["=1+1", "q0.05"])
    assert len(table) == len(ends)


def test_phone_fits_width_and_scrolls_after_zoom(open_page, single_result):
    with open_page(single_result, **PHONE) as page:
        expect(page.locator(".banner")).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollHeight") < 3 * PHONE["viewport"]["height"]
        open_folds(page)
        expect(page.locator(".chart:has(.scatterlayer .trace path)")).to_have_count(page.locator(".chart").count())
        assert not find_clipped_elements(page)
        fan = page.locator(".chart").first
        fan.scroll_into_view_if_needed()
        bar, plot = (fan.locator(part).bounding_box() for part in (".modebar", ".nsewdrag"))
        assert bar["y"] + bar["height"] <= plot["y"]
        for level in ("95.00", "90.00"):
            assert fan.locator(".annotation", has_text=level).last.bounding_box()["y"] >= plot["y"] - 1
        fan.get_by_role("button", name="Zoom in").tap()
        assert "2024-05-25" < fan.evaluate("chart => chart.layout.xaxis.range[0]") < "2024-06-28"
        before, x, y = page.evaluate("scrollY"), plot["x"] + 100, plot["y"] + 150
        session = page.context.new_cdp_session(page)
        for kind, dragged in [("touchStart", 0), ("touchMove", 40), ("touchMove", 120)]:
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y - dragged}]})
        page.wait_for_function(f"scrollY > {before} + 50")


def test_phone_layout_escapes_model_name(open_page, networks):
    with open_page(networks, **PHONE) as page:
        open_folds(page)
        assert not find_clipped_elements(page)
        expect(page.locator(".network .chart:has(.scatterlayer .trace path)")).to_have_count(3)
        expect(page.locator(".legendtext", has_text="<b>updown</b>").first).to_be_visible()
