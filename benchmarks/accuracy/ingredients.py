"""Ablation study of `auto`: the accuracy benchmark with one component or input removed at a time."""

import argparse
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np

import candlecast as cc
from benchmarks.accuracy.scores import score_model
from candlecast.features.effects.calendar import CalendarEffects
from candlecast.features.effects.earnings import InferredEarnings
from candlecast.models.auto import model as auto
from candlecast.models.auto import pretrained
from candlecast.models.auto.location import Location
from candlecast.nn.network import export_weights
from pretraining.build import build_untrained_member

INPUT_NAMES = pretrained.load_weights("markets").names


def build_untrained_weights(_):
    members = [
        export_weights(build_untrained_member(INPUT_NAMES, seed), str(seed)) for seed in range(pretrained.MEMBER_COUNT)
    ]
    return pretrained.PretrainedWeights(
        INPUT_NAMES, {name: array for member in members for name, array in member.items()}
    )


def mask_covariates(covariates):
    return lambda *arguments: {name: 0 * values for name, values in covariates(*arguments).items()}


ABLATIONS = {
    "Nothing": nullcontext(),
    "All pretraining": patch.object(pretrained, "load_weights", build_untrained_weights),
    "Real prices in pretraining": patch.object(pretrained, "select_weights", lambda _: "simulated"),
    "Fine-tuning on the user's prices": patch.object(auto, "_MIN_WINDOWS", np.inf),
    "The market factor": patch("candlecast.features.market._MIN_SYMBOL_COUNT", np.inf),
    "Inferred earnings and yearly rhythm": patch.object(
        InferredEarnings, "compute_covariates", mask_covariates(InferredEarnings.compute_covariates)
    ),
    "Holidays and the day of the month": patch.object(
        CalendarEffects, "compute_covariates", mask_covariates(CalendarEffects.compute_covariates)
    ),
    "Drift": patch.object(Location, "_compute_drift", lambda self, rows: np.zeros((len(rows), self.task.horizon))),
}
COLUMNS = {"Volume": ["volume"], "Open, High and Low": ["open", "high", "low"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", help="price files or directories")
    prices = cc.read(parser.parse_args().sources)
    print("| Left out | Pinball vs GARCH |\n|---|--:|")

    def print_row(name, prices):
        scores = score_model(prices, "auto", jobs=1)  # a worker process would not see the patch
        print(f"| {name} | {scores['pinball'].split()[0]} |", flush=True)

    for name, ablation in ABLATIONS.items():
        with ablation:
            print_row(name, prices)
    for name, columns in COLUMNS.items():
        masked = [replace(bars, **dict.fromkeys(columns, np.full(len(bars), np.nan))) for bars in prices.values()]
        print_row(name, cc.Prices(masked))


if __name__ == "__main__":
    main()
