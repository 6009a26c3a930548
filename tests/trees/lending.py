"""Made-up loans whose true risk is known, and projects of trees on them."""

import numpy as np
import polars as pl
from made_up import dotted

from unfed import Project

FEW_TREES = {"model__trees": 6, "model__depth": 3}
REGIONS = {"coast": -0.8, "hills": 0.9, "north": -0.7, "plain": 0.0, "south": 0.8}


def loans(rows=1200, classes=2, seed=0):
    """Risk rises with debt, is high where income is missing, differs by region, and has an interaction."""
    random = np.random.default_rng(seed)
    debt, income, age = random.normal(size=rows), random.lognormal(10, 1, rows), random.integers(18, 80, rows)
    region, gone = random.choice([*REGIONS], rows), random.random(rows) < 0.15
    risk = debt + 1.5 * gone + np.array([REGIONS[name] for name in region]) - 1.2
    risk += np.where((age < 40) == (debt > 0), 0.8, -0.8)
    label = np.where(random.logistic(size=rows) < risk, "bad", "good")
    if classes == 3:
        label = np.where((label == "good") & (age + random.normal(0, 8, rows) > 60), "early", label)
    return pl.DataFrame(
        {
            "person": [f"p{seed}-{at:05}" for at in range(rows)],
            "debt": debt.round(3),
            "income": pl.Series(np.where(gone, np.nan, income.round())).fill_nan(None),
            "age": age,
            "noise": random.normal(size=rows).round(3),
            "region": pl.Series(region).scatter(np.arange(0, rows, 23), None),
            "label": label,
            "risk": risk,
        }
    )


def thirds(frame):
    return {name: frame[at::3] for at, name in enumerate("abc")}


def project(folder, sites, engine=None, kind="trees", **settings):
    chosen = {"model.kind": kind} | dotted(settings)
    return Project.init(
        folder, sites, label="label", id="person", exclude="risk", settings=chosen, engine=engine
    )


def trained(folder, sites, engine=None, kind="trees", **settings):
    lender = project(folder, sites, engine, kind, **settings)
    lender.train()
    return lender


def chances(lender, frame, name="bad"):
    return lender.predict(frame, note=lambda text: None, accept_missing=True)[f"p_{name}"].to_numpy()


def log_odds(lender, frame):
    bad = chances(lender, frame)
    return np.log(bad / (1 - bad))
