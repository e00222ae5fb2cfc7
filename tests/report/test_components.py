from candlecast.messages import Message, Option
from candlecast.report.common.components import FindingRow
from candlecast.report.common.rendering import load_macros


def test_findings_escape_markup_and_control_characters_in_messages():
    message = Message(t"<b>\x1b[2J: give {Option('date_order', 'dmy')}.")
    markup = load_macros("components.html")["findings"]([FindingRow("AAA", message, is_important=True)])
    assert "\x1b" not in markup
    assert "&lt;b&gt;" in markup
    assert "give --date-order dmy." in markup
