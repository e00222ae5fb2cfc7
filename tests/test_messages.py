import inspect
import pickle

import pytest

import candlecast as cc
from candlecast.errors import SettingsError
from candlecast.messages import Message, Option
from tests.markets import market


def test_each_interface_formats_nested_options():
    cause = Message(t"Lower {Option('test_size', 300)} by {0.5:.0%}")
    error = pickle.loads(pickle.dumps(SettingsError(t"{cause}, or give {Option('date_order', 'dmy')}.")))
    assert error.message == "Lower --test-size 300 by 50%, or give --date-order dmy."
    assert str(error) == "Lower test_size=300 by 50%, or give date_order='dmy'."
    assert error.message.render(lambda option: option.option.upper()) == "Lower TEST_SIZE by 50%, or give DATE_ORDER."


def test_user_text_that_resembles_flag_is_not_reformatted():
    assert str(SettingsError(t"There is no file {'--horizon.csv'}.")) == "There is no file --horizon.csv."


@pytest.mark.parametrize(("option", "value"), [("horizon", 0), ("epochs", "many"), ("start", "soon"), ("target", "X")])
def test_invalid_option_error_carries_name_and_value(option, value):
    with pytest.raises(SettingsError) as raised:
        cc.forecast(market(100), **{option: value})
    assert (raised.value.option, raised.value.value) == (option, value)


def test_signature_lists_options_for_completion():
    parameters = inspect.signature(cc.forecast).parameters
    assert next(iter(parameters)) == "source"
    assert (parameters["fee"].default, parameters["backtest"].default) == (5, True)
    assert "column" not in inspect.signature(cc.risk).parameters
