"""Rebuilds the pretrained weights of `auto` from daily prices."""

import argparse
from dataclasses import replace

from candlecast.data import Prices, read
from candlecast.models.auto import pretrained
from pretraining.build import assign_split, build_weights

parser = argparse.ArgumentParser("python -m pretraining", description=__doc__)
parser.add_argument("sources", nargs="+", help="of a source with many symbols, only 6 in 10 are trained on")
parser.add_argument("--events", help="earnings dates of the first source's symbols")
arguments = parser.parse_args()
real_bars = []
for index, source in enumerate(arguments.sources):
    prices = read(source, events=None if index else arguments.events)
    training_bars = [bars for symbol, bars in prices.items() if len(prices) == 1 or assign_split(symbol) == "training"]
    real_bars += [replace(bars, symbol=f"{index}/{bars.symbol}") for bars in training_bars]
for name, weights in build_weights(Prices(real_bars).truncate_at(pretrained.REAL_PRICES_END)).items():
    weights.save(pretrained.WEIGHTS_DIRECTORY / f"{name}.safetensors")
