"""How often `unfed evaluate`'s 95% intervals hold the true figure, when people have several rows.

    python benchmarks/intervals.py [SAMPLES]

A person's rows share most of their risk and most of their score's error. The truth is the figure on
400,000 people. `rows alone` is the same interval with each row taken for a person.
"""

import sys
from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from unfed.performance.estimates import FIGURES
from unfed.performance.summary import summarise_rows
from unfed.performance.tally import Scored
from unfed.targets.calibration import log_odds

# People, their mean number of rows, the share of positives, and how far apart the classes score. With more
# than two classes, each is that share as common as the one before.
CASES = {
    "1,000 people, 1 row": (1000, 1, 0.2, 1.0),
    "1,000 people, 4 rows": (1000, 4, 0.2, 1.0),
    "3,000 people, 2 rows, 2% positive": (3000, 2, 0.02, 1.0),
    "100 people, 4 rows": (100, 4, 0.3, 1.0),
    "40 people, 1 row": (40, 1, 0.4, 1.5),
    "300 people, 4 rows, AUC 0.98": (300, 4, 0.3, 3.0),
    "1,000 people, 4 rows, AUC 0.56": (1000, 4, 0.2, 0.2),
    "1,000 people, 4 rows, 5 classes": (1000, 4, 0.5, 1.5, 5),
    "100 people, 2 rows, 5 classes": (100, 2, 0.5, 2.5, 5),
}


def sample(random, people, rows, rate, separation, classes=2):
    person = np.repeat(np.arange(people), random.geometric(1 / rows, people))

    def mostly_shared(draw):
        return np.where(random.random(len(person)) < 0.8, draw(size=people)[person], draw(size=len(person)))

    if classes > 2:
        shares = np.cumsum(rate ** np.arange(classes))
        truth = np.searchsorted(shares / shares[-1], mostly_shared(random.random))[:, None] == np.arange(
            classes
        )
        logits = 0.9 * random.normal(size=(people, classes))[person] + 0.436 * random.normal(size=truth.shape)
        logits = log_softmax(logits + separation * truth, 1)
        return Scored(log_odds(logits), truth, logits == logits.max(1, keepdims=True), person)
    truth = mostly_shared(random.random) < rate
    score = 0.9 * random.normal(size=people)[person] + 0.436 * random.normal(size=len(person))
    score += separation * (truth - 0.5)
    odds, decided = separation * score + np.log(rate / (1 - rate)), score > 0.3
    both = (np.column_stack(pair) for pair in ((-odds, odds), (~truth, truth), (~decided, decided)))
    return Scored(*both, person)


def coverage(case, samples, seed=0, population=400_000):
    """[by person or by row, figure]"""
    random, positive = np.random.default_rng(seed), None if case[4:] else 1
    true = summarise_rows(sample(random, population, *case[1:]), positive, 1).values[-1]
    held = []
    for _ in range(samples):
        scored = sample(random, *case)
        ways = scored, replace(scored, people=np.arange(len(scored)))
        low, high = np.stack([summarise_rows(way, positive, 1).intervals[-1] for way in ways]).transpose(
            2, 0, 1
        )
        held.append(np.where(np.isnan(low), np.nan, (low <= true) & (true <= high)))
    return np.ma.masked_invalid(held).mean(0).filled(np.nan)


if __name__ == "__main__":
    print("| Case | " + " | ".join(FIGURES) + " | auc, rows alone |")
    for name, case in CASES.items():
        by_person, by_row = coverage(case, int(sys.argv[1]) if sys.argv[1:] else 1000)
        print(f"| {name} | " + " | ".join(f"{100 * share:.0f}" for share in (*by_person, by_row[0])) + " |")
