"""A site's keys for one command, its check of each sum that it is asked into, and its masked replies."""

from dataclasses import dataclass, field, replace

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from unfed.config.permissions import DISCLOSES, Permission
from unfed.errors import RefusedError
from unfed.protocol import signatures, wire
from unfed.protocol.masking import Masked, Offer, OfferKey, TooWide
from unfed.protocol.sums import Contribution, SumTask
from unfed.runtime.tensors import Array
from unfed.site.masks import cohorts, stream
from unfed.site.masks.peers import Peers
from unfed.site.state.site_state import SiteState


@dataclass
class _Agreement:
    asked: OfferKey
    own: Offer
    key: X25519PrivateKey
    peers: Peers | None = None
    offers: dict[str, Offer] = field(default_factory=dict)
    secrets: dict[str, bytes] = field(default_factory=dict)
    counter: int = 0


class Masker:
    def __init__(self, state: SiteState, allows: frozenset[Permission], *, remembers: bool) -> None:
        """A site that `remembers` keeps its pinned keys in its folder."""
        self._state, self._name, self._allows = state, state.name, allows
        self._in_memory = None if remembers else Peers(None)
        self._agreement: _Agreement | None = None

    def offer(self, asked: OfferKey, holdings: Offer) -> Offer:
        if self._name in asked.view.forgotten_sites and self._name not in asked.roster.left:
            self._require(Permission.ALONE)  # a rehearsal without it shows as much
        key, secret = X25519PrivateKey.generate(), self._state.signing_key
        offer = replace(
            holdings, key=key.public_key().public_bytes_raw().hex(), signing_key=signatures.public_key(secret)
        )
        signature = signatures.sign_text(secret, offer.statement(self._name, wire.digest(asked).hex()))
        self._agreement = _Agreement(asked, replace(offer, signature=signature), key)
        return self._agreement.own

    def agree(self, offers: dict[str, Offer]) -> str:
        """Returns the roster's fingerprint."""
        agreement, own = self._agreement, offers.get(self._name)
        if agreement is None or agreement.peers or own is None or own.key != agreement.own.key:
            raise RefusedError("It did not offer that key.")
        roster, asked = agreement.asked.roster, wire.digest(agreement.asked).hex()
        for site, offer in offers.items():
            if site not in roster.members or not signatures.text_holds(
                offer.signature, offer.signing_key, offer.statement(site, asked)
            ):
                raise RefusedError(f"It refused a key that {site} has not signed for this roster and view.")
        peers = self._in_memory or Peers(self._state.folder)
        peers.accept(
            roster,
            roster.keys | {site: offer.signing_key for site, offer in offers.items()},
            may_shrink=Permission.ABSENCES in self._allows,
        )
        agreement.peers, agreement.offers = peers, offers
        agreement.secrets = {
            site: stream.pair_secret(
                agreement.key.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(o.key)))
            )
            for site, o in offers.items()
            if site != self._name
        }
        return peers.fingerprint

    def admit(self, task: SumTask) -> None:
        """Refuse a sum that would undo the masks, unless the operator allows that."""
        if (masking := task.masking) is None:
            return self._require(Permission.PLAIN)
        agreement = self._agreement
        if agreement is None or agreement.peers is None or agreement.asked.view != task.view:
            raise RefusedError("It has agreed on no keys for that sum.")
        if masking.counter <= agreement.counter:
            raise RefusedError("It refused to use a mask again.")
        agreement.counter = masking.counter
        offers, rows = agreement.offers, task.covers
        for name, part in task.parts.items():
            if part.disclosed:
                self._require(Permission.FOOTPRINTS)
                continue
            if self._name not in (group := {*masking.groups.get(name, ())}) or not group.issubset(offers):
                raise RefusedError("It has agreed on no keys for that sum.")
            if lacking := cohorts.left_out(
                group, rows, agreement.peers.cohorts, agreement.asked.roster.left, offers
            ):
                self._require(*cohorts.any_one_of(group, lacking, offers))
            if rows.side == "both" and cohorts.sole_holder(self._name, group, rows, offers):
                self._require(Permission.ALONE)
        if (
            task.round
        ):  # so that a replay can repeat this round, whoever is back and whatever is allowed by then
            agreement.peers.remember(offers.keys() - {*agreement.asked.roster.left})
        return None

    def mask(self, task: SumTask, reply: Contribution) -> Masked | TooWide:
        """For a task that was admitted, as it came."""
        agreement, masking = self._agreement, task.masking
        assert agreement is not None and masking is not None
        if not task.possible(reply) or any(
            task.quantities[name].precision.words_for(array) is None for name, array in reply.arrays.items()
        ):
            raise RefusedError("Its reply held numbers that are not finite, or too large to add up.")
        if Permission.ALONE not in self._allows and any(
            cohorts.sole_holder(self._name, {*group}, task.covers, agreement.offers)
            for group in masking.groups.values()
        ):
            reply = Contribution()
        masked, shown = {}, dict[str, Array]()
        for name, part in task.parts.items():
            if part.disclosed:
                shown |= {key: reply.arrays[key] for key in part.quantities if reply.arrays}
                continue
            if (words := stream.quantised(part, reply.arrays)) is None:
                return TooWide()
            secrets = {site: agreement.secrets[site] for site in masking.groups[name] if site != self._name}
            # The hash covers the cohort, the counter and the model. Sites that differ in any sum to garbage.
            stream.add_masks(words, self._name, secrets, wire.digest(part))
            masked[name] = words
        return Masked(
            masked,
            Contribution(shown, reply.figures, reply.salt if shown else "", reply.signatures),
            {name: reply.digest(name) for name in task.recorded if reply.arrays},
            withheld=not reply.arrays,
        )

    def _require(self, *any_one: Permission) -> None:
        if self._allows.isdisjoint(any_one):
            raise RefusedError(
                f"It has not agreed to send {DISCLOSES[any_one[0]]}. "
                f"Its operator can, with `unfed deploy site --allow {any_one[0]}`."
            )
