"""Every feature through the engine that keeps each site in another process and passes only bytes."""

from dataclasses import asdict

import numpy as np
import polars as pl
import pytest
from made_up import data_file, id_list, image_project, images, project, table, tables, write
from processes import ProcessEngine

from unfed import InputError
from unfed.config.schema import Schema
from unfed.config.settings import ModelSettings
from unfed.erasure.methods import METHODS
from unfed.models.model import Model
from unfed.protocol import wire
from unfed.protocol.measures import Evaluate
from unfed.protocol.sums import Contribution
from unfed.protocol.view import Rows, View


class Watch:
    """An engine that keeps a copy of all that passes."""

    def __init__(self):
        self.traffic = []

    def __call__(self, setups):
        watch = self

        class Tapped(ProcessEngine):
            def carry(self, site, content):
                watch.traffic.append(content)
                return content

        return Tapped(setups)


def figures(comparison):
    return {
        (row["method"], key): value
        for row in comparison.rows
        for key, value in row.items()
        if key != "seconds" and isinstance(value, float | str)
    }


def table_story(folder, engine):
    settings = {"training__strategy": "fedkper-prior", "erasure__keep": "updates", "audit__references": 3}
    made = project(folder, tables("ab", classes=4), engine, training__rounds=3, **settings)
    made.join(write(folder.with_name(f"{folder.name}-late"), tables("c", classes=4)))
    made.train()
    seen = [
        figures(made.compare(sites="b", audit="full")),
        figures(made.compare_strategies(["fedkper", "alone"])),
    ]
    made.forget(sites="c")
    made.forget(ids=id_list(folder.parent, [f"a-person-{at:04}" for at in range(30)]))
    made.redefine(merge={"both": ["c0", "c1"]})
    table("b", 300, 4).write_csv(data_file(made, "b"))
    made.forget(ids=["a-person-0040"], later=True)
    seen.append(asdict(made.forget(pending=True).changes["b"]))
    made.refresh()
    return made, seen


@pytest.mark.slow
def test_tables_give_the_same_models_and_no_row_or_id_crosses(tmp_path):
    local, expected = table_story(tmp_path / "local", None)
    watch = Watch()
    apart, found = table_story(tmp_path / "apart", watch)
    for site in (None, "a"):
        assert apart.model(site).classes == local.model(site).classes
        np.testing.assert_allclose(apart.model(site).weights, local.model(site).weights, atol=1e-5)
    assert found == [pytest.approx(one, abs=1e-3) for one in expected]
    assert apart.history().rounds == [pytest.approx(one, abs=1e-3) for one in local.history().rounds]

    traffic = b"".join(watch.traffic)
    assert len(traffic) > 10**6 and b"-person-" not in traffic
    for pair in table("a", 240, 4).select("x", "y").to_numpy():
        assert pair.astype(np.float32).tobytes() not in traffic and pair.tobytes() not in traffic


@pytest.mark.slow
def test_every_class_method_and_test_gives_the_same_figures_on_images(tmp_path):
    found, watch = [], Watch()
    for name, engine in (("local", None), ("apart", watch)):
        made = image_project(tmp_path / name, "a", engine, rows=240, training__rounds=2, audit__references=2)
        made.train()
        found.append(figures(made.compare(classes="1", audit="full")))
    assert {method for method, _ in found[1]} == {
        "none",
        *(m.name for m in METHODS.values() if "class" in m.erases and m.name not in ("refit", "retire")),
    }
    assert found[1] == pytest.approx(found[0], abs=1e-3)
    traffic = b"".join(watch.traffic)
    assert not any(image[0].tobytes() in traffic for image in images("a", 240)[0][:20])


@pytest.mark.slow
def test_a_closed_form_model_is_the_same_and_no_row_or_id_crosses(tmp_path):
    models, watch = [], Watch()
    for name, engine in (("local", None), ("apart", watch)):
        made = project(tmp_path / name, tables("ab", classes=4), engine, model__kind="closed-form")
        made.train()
        made.forget(ids=id_list(tmp_path, [f"a-person-{at:04}" for at in range(30)]), audit="full")
        made.forget(classes="c3")
        models.append([made.model().weights, made.model("a").weights])
    np.testing.assert_allclose(*models, atol=1e-5)
    traffic = b"".join(watch.traffic)
    assert b"Statistics" in traffic and b"-person-" not in traffic


@pytest.mark.slow
def test_a_sites_error_crosses_as_a_message_without_its_cells(tmp_path):
    made = project(tmp_path / "p", tables("a"))
    spoiled = tables("a")["a"].with_columns(pl.col("x").cast(str))
    spoiled[3, "x"] = "Jo-the-patient"
    spoiled.write_csv(data_file(made, "a"))
    with pytest.raises(InputError, match="Site a") as error:
        type(made)(made.folder, engine=ProcessEngine).train()
    assert "Jo-the" not in str(error.value)


def test_only_declared_messages_can_be_encoded():
    model = Model(np.arange(3, dtype=np.float32), np.ones((2, 1), np.float32), ("é", "b"), 0.25)
    view = View(Schema(kind="table", classes=("é", "b")), ModelSettings(kind="mlp"), 1, {"b": None})
    task = wire.decode(wire.encode(Evaluate(view, (model,), Rows())))
    assert (task.models[0].to_bytes(), task.view) == (model.to_bytes(), view)
    for stranger in (table("a"), Contribution({"rows": table("a")})):
        with pytest.raises(Exception, match="can't cross"):
            wire.encode(stranger)
