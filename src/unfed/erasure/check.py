"""Computing a result, and holding it against the acceptance policy."""

from dataclasses import dataclass, replace
from functools import cached_property

from unfed.audit import full
from unfed.audit.evidence import Evidence
from unfed.audit.flips import count_flips
from unfed.audit.utility import Utility, as_recorded, assess, forget_accuracies, over_budget
from unfed.coordinator.evaluation import tuned
from unfed.erasure.candidate import Candidate, attempt
from unfed.erasure.context import Context, Method
from unfed.erasure.request import Depth, Erasure
from unfed.errors import RefusedError
from unfed.families.neural.editing import with_classes
from unfed.models.model import Model


@dataclass(frozen=True)
class Checker:
    context: Context
    depth: Depth

    @cached_property
    def _references(self) -> list[Model]:
        return full.train_references(self.context.cohort, self.context.specs, self.context.settings.audit)

    def run(self, method: Method, plan: Erasure) -> tuple[Candidate | None, Erasure]:
        """The result, or None if an approximate method gave up; and `plan` with the figures and any objections."""
        try:
            result = attempt(self.context, method)
        except RefusedError as refusal:
            if method.exact:
                raise
            return None, replace(plan, objections=[str(refusal).rstrip(".")])

        context, policy = self.context, self.context.settings.audit
        before, after = assess(context.cohort, [context.untouched, result.model])
        before, after = as_recorded(before, context.details), as_recorded(after, result.outcome.details)
        forget_before, forget_after = forget_accuracies(
            context.cohort, [context.untouched, result.with_outputs]
        )
        evidence = full.quick(method.exact)
        if self.depth == "full":
            [evidence] = full.examine(
                context.cohort, context.untouched, [result.model], self._references, policy
            )
        return result, replace(
            plan,
            seconds=result.seconds,
            rounds=result.outcome.rounds,
            details=result.outcome.details,
            verdict=evidence.verdict,
            evidence=evidence,
            before=before,
            after=after,
            flips=count_flips(context.cohort, context.untouched, result.model),
            forget_accuracy_before=forget_before,
            forget_accuracy=forget_after,
            objections=[] if method.exact else self._objections(before, after, evidence),
        )

    def _objections(self, before: Utility, after: Utility, evidence: Evidence) -> list[str]:
        cohort, untouched = self.context.cohort, self.context.untouched
        if untouched.classes != cohort.classes:
            # Removing the erased classes' outputs costs nothing, and gains much if they were common.
            [before] = assess(
                cohort, [tuned(cohort, with_classes(cohort, untouched), cohort.sites, solve=False)]
            )
        budget = self.context.settings.audit.utility_budget
        objections = [
            over_budget(before.pooled, after.pooled, len(cohort.classes), budget),
            "the audit found residue of the erased data" if evidence.verdict == "residue" else None,
        ]
        return [objection for objection in objections if objection]
