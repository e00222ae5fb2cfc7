import numpy as np
import pytest
from scipy.optimize import OptimizeResult, approx_fprime

import candlecast as cc
from candlecast.models.classical.garch import _DEFAULT_PARAMETERS, _backcast_variance, _compute_loss, estimate_garch
from tests.markets import market


@pytest.mark.parametrize("seed", [1, 10, 25, 27])
def test_estimate_converges_on_sparse_returns(seed):
    rng = np.random.default_rng(seed)
    returns = rng.normal(size=500) * (rng.random(500) < 0.3)
    returns /= returns.std()
    sample = returns, _backcast_variance(returns)
    assert (
        _compute_loss(np.array(estimate_garch(returns)), *sample)[0]
        < _compute_loss(np.array(_DEFAULT_PARAMETERS), *sample)[0]
    )


def test_gradient_matches_finite_differences():
    returns, values = np.random.default_rng(0).standard_t(5, 300), np.array([0.1, 0.2, 0.05, 0.15, 0.7, 0.2])
    expected = approx_fprime(values, lambda point: _compute_loss(point, returns, 1.3)[0])
    np.testing.assert_allclose(_compute_loss(values, returns, 1.3)[1], expected, atol=1e-5)


def test_failed_garch_is_reported_and_skipped(monkeypatch, tmp_path):
    monkeypatch.setattr(
        "candlecast.models.classical.garch.minimize", lambda *_, **__: OptimizeResult(success=False, message="stalled")
    )
    result = cc.forecast(market(400), models="drift", horizon=2, jobs=1, out=tmp_path, ledger=tmp_path / "ledger.db")
    assert set(result.table["model"]) == {"drift", "naive"}
    assert [finding.code for finding in result.findings if "garch failed" in finding.message] == ["fit_failed"]
    assert result.verdict["range"]["result"] == "unclear"
    assert "garch failed" in repr(result)
