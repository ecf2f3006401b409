"""How often the gate errs, over simulated years of weekly retraining.

The gate's own intervals and rules judge simulated models. Each row has a difficulty that all models
share, and each model some luck of its own, so that two of equal skill differ on about 7% of the
rows. The rows stay the same for a year, as a validation split mostly does.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np

from bertsmith.metrics.intervals import assign_groups
from bertsmith.metrics.jackknife import Floats, means
from bertsmith.recipe.schema import Gate
from bertsmith.registry.comparison import paired_difference
from bertsmith.registry.rules import decide
from bertsmith.results import Comparison

WEEKS = 52
SHARED = 0.87
GATE = Gate()

# A challenger's true accuracy, from the week and the champion's.
QualityTrend = Callable[[int, float, np.random.Generator], float]


class Model(NamedTuple):
    truth: float
    scores: Floats


def improving_trend(week: int, champion: float, random: np.random.Generator) -> float:
    return 0.85 + 0.07 * week / WEEKS + random.normal(0, 0.015)


def degrading_trend(week: int, champion: float, random: np.random.Generator) -> float:
    return champion - 0.004


def simulate_year(
    rows: int, course: QualityTrend, random: np.random.Generator, benchmarked: bool = True
) -> dict[str, list[float]]:
    groups, hardness = assign_groups(np.arange(rows)), random.normal(size=rows)

    def model(truth: float) -> Model:
        draws = SHARED**0.5 * hardness + (1 - SHARED) ** 0.5 * random.normal(size=rows)
        return Model(truth, means(groups, draws < NormalDist().inv_cdf(truth)))

    seen = defaultdict(list)
    first = champion = benchmark = model(0.85)
    for week in range(WEEKS):
        challenger = model(course(week, champion.truth, random))
        overall, held = (
            paired_difference(rival.scores, challenger.scores, rows, "accuracy")
            for rival in (champion, benchmark if benchmarked else champion)
        )
        verdict = decide(GATE, Comparison(metric="accuracy", overall=overall, benchmark=held))
        gain = challenger.truth - champion.truth
        seen["covered"].append(overall.interval[0] <= gain <= overall.interval[1])
        if gain < -GATE.margin:
            seen["wrong promotions"].append(verdict.promote)
        if gain > GATE.margin:
            seen["wrong keeps"].append(not verdict.promote)
        if verdict.promote:
            champion, benchmark = challenger, challenger if verdict.new_benchmark else benchmark
    return seen | {"change": [champion.truth - first.truth]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=int, default=200)
    years, random = range(parser.parse_args().years), np.random.default_rng(0)
    for rows in (200, 1000, 10_000):
        seen = [simulate_year(rows, improving_trend, random) for _ in years]
        print(f"{rows:,} unseen validation rows")
        for key in ("covered", "wrong promotions", "wrong keeps"):
            cases = [case for each in seen for case in each[key]]
            print(f"  {key}: {fmean(cases):.1%}, {sum(cases) / len(years):.2f} a year")
        print(f"  change over a year that offers +0.07: {fmean(x['change'][0] for x in seen):+.3f}")
        for benchmarked in (True, False):
            change = fmean(
                simulate_year(rows, degrading_trend, random, benchmarked)["change"][0]
                for _ in years
            )
            title = "with" if benchmarked else "without"
            print(f"  change when each is 0.004 worse, {title} the benchmark: {change:+.3f}")


if __name__ == "__main__":
    main()
