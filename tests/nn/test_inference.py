import numpy as np
import pytest

from candlecast.errors import ModelError
from candlecast.nn.inference import predict
from tests.nn.examples import (
    KINDS,
    make_network,
    make_windows,
)


@pytest.mark.parametrize("kind", KINDS)
def test_non_finite_output_raises(kind):
    examples = make_windows()
    examples.values[50, 0] = np.nan
    with pytest.raises(ModelError, match="not finite"):
        predict(make_network(kind), examples)


@pytest.mark.parametrize("kind", KINDS)
def test_prediction_is_independent_of_other_windows(kind):
    model, examples = make_network(kind, batch_norm=True), make_windows(5000)
    all_outputs = predict(model, examples)
    for rows in slice(0, 0), slice(4999, None), slice(2040, 2061):
        np.testing.assert_allclose(predict(model, examples.select_rows(rows)), all_outputs[rows], atol=1e-5)
