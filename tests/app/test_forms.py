import pytest

from candlecast.app.forms import NO_FIELD, Form, remove_row
from candlecast.errors import SettingsError
from candlecast.messages import Option


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("risk_per_trade", "$1,000", "1000"),
        ("risk_per_trade", "1.000,50", "1000.5"),
        ("amount.2", "(22,50)", "-22.5"),
        ("amount.2", "1.1250", "1.1250"),
        ("earnings", "Jan 31, 2024", "2024-01-31"),
        ("horizon", "31/01/2024", "2024-01-31"),
        ("horizon", "20", "20"),
        ("touch", "22,50 -5 %,+2 atr", ["22,50", "-5 %", "+2 atr"]),
        ("dropout", "20%", 0.2),
    ],
)
def test_text_is_parsed_like_table_cell(name, text, expected):
    assert Form("key", [name], {name: text}).values == {name: expected}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [("amount.0", "1.125", {"1.1250", "1125"}), ("end", "04/05/2024", {"2024-05-04", "2024-04-05"})],
)
def test_ambiguous_text_offers_unambiguous_remedies(name, text, expected):
    remedies = Form("key", [name], {name: text}).errors[name].remedies
    assert {remedy.text for remedy in remedies} == expected
    assert all(Form("key", [name], {name: choice}).values == {name: choice} for choice in expected)


def test_error_is_assigned_to_field_and_names_labels():
    form = Form("key", ["stop", "take", "side"], {"take": "+8%"})
    message = t"{Option('take', '+8%')} needs {Option('stop')}, not {Option('test_size')}."
    form.add_error(SettingsError(message, remedies=[Option("side", "short"), Option("jobs", 1)]))
    form.add_error(SettingsError("Another."))
    assert form.errors["take"] == (
        "Take-profit “+8%” needs “Stop-loss”, not “Test size”.",
        [("Short", "side", "short"), ("Clear", "take", "")],
    )
    assert form.errors[NO_FIELD].message == "Another."


def test_row_removal_renumbers_later_rows():
    texts = {"measure": "weight", "symbol.0": "A", "symbol.1": "B", "symbol.2": "C"}
    assert remove_row(texts, 1) == {"measure": "weight", "symbol.0": "A", "symbol.1": "C"}
