"""What methods may need. Each function says what is missing, or returns None."""

from unfed.config.permissions import Permission
from unfed.erasure.context import Context


def standby(context: Context) -> str | None:
    if context.open_standby is not None:
        return None
    if len(context.scope.sites) > 1:
        return "each standby leaves out only one site"
    return "no standby is ready for that site (see erasure.standbys; `unfed train` builds them)"


def footprint(context: Context) -> str | None:
    if context.update_log is None:
        if single_updates(context):
            return (
                "no footprints are kept, since not every site allows them (see `unfed deploy site --allow`)"
            )
        return (
            "no footprints are kept: erasure.keep is 'aggregates', or an earlier request purged them "
            "and nothing has been trained since"
        )
    if not context.update_log.covers(context.scope.sites):
        return f"no update of that site is logged since round {context.update_log.first_round}, where the log starts"
    return None


def every_update(context: Context) -> str | None:
    if (
        context.update_log is None
        or context.update_log.level != "updates"
        or context.update_log.first_round != 1
    ):
        return "it needs every update from the first round on, which only erasure.keep = 'updates' keeps"
    return single_updates(context)


def forgotten_rows(context: Context) -> str | None:
    if context.scope.classes and context.cohort.view.schema.multi_label:
        return "it unlearns a class's rows, and here those rows stay for their other labels"
    least, statuses = context.cohort.view.min_group, context.cohort.statuses.values()
    if not any(status.forgotten_training_rows >= least for status in statuses):
        return f"it needs a site that still holds at least {least} training rows of what is to be erased"
    return context.cohort.sole_holder()


def single_updates(context: Context) -> str | None:
    lacking = context.cohort.federation.lacks(Permission.FOOTPRINTS, context.cohort.statuses)
    return lacking and f"it {lacking}"


def validation_rows(context: Context) -> str | None:
    least, statuses = context.cohort.view.min_group, context.cohort.statuses.values()
    if not any(status.validation_rows >= least for status in statuses):
        return f"it needs a site with at least {least} validation rows to choose its settings on"
    return None


def hidden_layers(context: Context) -> str | None:
    return (
        None
        if len(context.network.layers) > 1
        else "it needs a model with a hidden linear or convolutional layer"
    )
