"""Concurrent saves and loads of one directory."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import candlecast as cc
from candlecast.models.storage import store
from tests.markets import market


@pytest.fixture(scope="module")
def models():
    """Two models with the same weights and different histories, and one that shares nothing with them."""
    first, other = (cc.fit(market(200, seed)[:199], models="garch", backtest=False, jobs=1) for seed in (0, 1))
    updated = cc.Forecaster.from_result(first.update(market(200)[199:]))
    return [updated, cc.Forecaster.from_result(first.predict(market(200)[150:198])), other]


def get_last_close(model):
    return model.history["prices"].close[-1]


def test_concurrent_writers_leave_one_whole_model(models, tmp_path):
    def save_and_load(model):
        model.save(tmp_path)
        return get_last_close(cc.load(tmp_path))

    with ThreadPoolExecutor(3) as executor:
        closes = set(executor.map(save_and_load, models * 8))
    assert closes <= set(map(get_last_close, models))
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("replaced_before", ["weights", "history"])
def test_reader_restarts_after_replacement(models, tmp_path, monkeypatch, replaced_before):
    models[0].save(tmp_path)
    read_verified, pending = store._read_verified, [models[2]]

    def replace_then_read(path, checksum):
        if pending and path.name.startswith(replaced_before):
            pending.pop().save(tmp_path)
        return read_verified(path, checksum)

    monkeypatch.setattr(store, "_read_verified", replace_then_read)
    assert get_last_close(cc.load(tmp_path)) == get_last_close(models[2])
