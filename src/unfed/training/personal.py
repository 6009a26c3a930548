"""Personal models: one more local training from the current model, kept at the site."""

from collections.abc import Sequence

from unfed.errors import RefusedError
from unfed.tasks import Personalise
from unfed.training import strategies
from unfed.training.consortium import Consortium
from unfed.training.rounds import Learner, Plan, lane
from unfed.training.workspace import Workspace


def personalise(
    workspace: Workspace, consortium: Consortium, sites: Sequence[str]
) -> dict[str, float | None]:
    """Returns each personal model's accuracy on its site's holdout rows."""
    version, settings = workspace.version, workspace.plans()[-1].settings
    learner = Learner("personal", workspace.load(version.model), scored=True)
    plan = Plan(version.rounds + 1, settings, consortium.sites)
    sent = lane(consortium, learner, plan, strategies.recipe(settings, plan.number), consortium.sites)
    replies = consortium.ask(Personalise(consortium.view, sent, version.model.file), sites)
    return {site: reply.holdout_accuracy for site, reply in replies}


def refresh(workspace: Workspace, consortium: Consortium | None = None) -> dict[str, float | None]:
    """Under a personalising strategy, give each site the personal model that follows from the current one."""
    if not strategies.personalises(workspace.plans()[-1].settings):
        return {}
    consortium = consortium or workspace.members()
    return personalise(
        workspace, consortium, [site for site in consortium.sites if not consortium.census[site].changed]
    )


def on_demand(workspace: Workspace, site: str) -> None:
    """Under any strategy, make one site's personal model when it is first asked for."""
    consortium = workspace.members()
    if site not in consortium.census or consortium.census[site].changed:
        raise RefusedError(
            f"Site {site} has no personal model yet, and can't make one: its data is missing, has changed, "
            "or is waiting to be erased. `unfed train` says which."
        )
    personalise(workspace, consortium, [site])
