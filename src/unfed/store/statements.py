"""What an erasure did and did not do, in the sentences of its receipt. They follow from the ledger alone."""

from collections.abc import Mapping, Sequence
from typing import Any

from unfed.config.budget import Spending
from unfed.store.events import Copies, Erased, NothingErased
from unfed.store.state import Request, State

_MOST_NAMED, _MOST_REQUESTS = 20, 5
_IN_DISTRIBUTION = (
    "The model is noisy, so exact means in distribution: given the schema and the sites' noisy counts behind it, "
    "it is drawn as it would have been had the erased data never been there. Rows that are new or corrected since "
    "it was trained were left out, and are not counted."
)
_RETIRED = "The model was deleted, and no other was trained. The project can no longer predict."


def of(state: State, request: Request) -> list[str]:
    """Of a request that has been met."""
    [body] = (
        entry.body
        for entry in state.entries
        if isinstance(entry.event, Erased | NothingErased) and entry.event.request == request.number
    )
    return of_nothing_erased(request, body) if request.erased_nothing else statements(state, request, body)


def of_all(state: State, numbers: Sequence[int]) -> list[str]:
    """For the operator, of requests that were met together. What holds for only some of them says which."""
    said: dict[str, list[int]] = {}
    for request in (state.requests[number] for number in numbers):
        own_rows = _rows_remain((request.ids or {}).get("rows_in_files"))
        for sentence in of(state, request):
            # Each receipt has its own count. Here they would make a line for every request.
            shared = _rows_remain(None) if sentence == own_rows and len(numbers) > 1 else sentence
            said.setdefault(shared, []).append(request.number)
    return [
        sentence if len(own) == len(numbers) else f"{requests_named(own).capitalize()}: {sentence}"
        for sentence, own in said.items()
    ]


def of_nothing_erased(request: Request, body: Mapping[str, Any]) -> list[str]:
    """`body` is that of the request's `no-erasure` entry."""
    people = request.ids or {}
    if body["model"] is None:
        said = ["No model had been trained yet, so none holds anything of these people."]
    else:
        where = ", ".join(request.scope.at) or "any site"
        where = "the site that entered the list" if request.site_reference else where
        other = ", but for those erased before" if people["already_erased"] else ""
        said = [
            f"Nobody matched at {where}{other}: neither in the record of who was trained on, nor in the files that "
            "could be read. The model did not change."
        ]
    said += _about_the_list(people)
    if request.scope.people and people["rows_in_files"]:
        said.append(_rows_remain(people["rows_in_files"]))
    if people["unmatched"] and not people["in_advance"]:
        said.append("Data that arrives later under those ids is not barred.")
    said += [
        f"The model still descends from site {site}, which left approximately and can't be asked. If they were "
        f"there, `unfed forget DIR --site {site}` makes that exact."
        for site in body["residue_sites"]
    ]
    return said


def statements(state: State, request: Request, erasure: dict[str, Any]) -> list[str]:
    """`erasure` is the body of the request's entry of that kind."""
    scope, said = request.scope, []
    if people := erasure["people"]:
        said += _about_the_list(people)
    if erasure["model_before"] == erasure["model_after"]:
        said.append("The model did not change, because the erased rows had no part in it.")
    if _refreshed_while_pending(state, request.number):
        said.append(
            "A refresh had already left this data out of the model, while the request was pending. "
            "Versions before that may have trained on it, and the figures here do not show that step."
        )
    if scope.classes and state.terms and any(map(state.terms.data.get, ("label_columns", "label_separator"))):
        said.append(
            "The rows stay in training for their other labels. The erased label will never train again, but "
            "remains in the sites' own files unless their owners delete it. unfed never edits those files."
        )
    elif scope.token or scope.classes:
        count = (people or {}).get("rows_in_files")
        if count == 0:
            said.append(
                "The sites' own files, as far as they could be read, no longer held rows of these people."
            )
        else:
            said.append(_rows_remain(count))
    else:
        said.append("The data of the erased site stays in its own files. unfed never edits those.")
    if (together := len(erasure.get("requests", ()))) > 1:
        said.append(f"One {erasure['method']} met {together:,} requests together.")
    if rounds := erasure.get("resumed_after"):
        said.append(
            f"The retrain resumed from the checkpoint after round {rounds:,}, which owes nothing to the erased "
            "data. The result is that of a replay from round zero."
        )
    said += erasure.get("side_effects", ())
    if missing := erasure["missing_sites"]:
        said.append(
            f"{erasure['method']} ran without {', '.join(missing)}, as the operator accepted. "
            "`unfed train` brings a site back into the model once its data can be read."
        )
    if spending := Spending.recorded(erasure.get("details")):
        said += [_RETIRED if erasure["method"] == "retire" else _IN_DISTRIBUTION, spending.statement]
    elif erasure.get("masked") and erasure["model_before"] != erasure["model_after"]:
        also = f", and what {', '.join(missing)} did" if missing else ""
        said.append(
            "Sums were masked, but masks do not hide a change. Whoever kept the earlier sums or model can subtract "
            f"the new ones, and learn what the erased data added{also}."
        )
    if alone := erasure.get("played_alone"):
        said.append(f"In some rounds only {' or '.join(alone)} was left, so its replies had no mask.")
    if names := erasure.get("categories_erased"):
        said.append(
            f"No remaining row has {names:,} of the agreed categories, so their names were erased too."
        )
        if state.terms and "categories" in state.terms.data:
            said.append(
                "The ledger was begun by release 0.1, which wrote those names into it. They stay there."
            )
    if emptied := erasure.get("classes_emptied"):
        said.append(
            f"No remaining training row has {emptied} of the classes. The ledger keeps every class's name, and so "
            "does the model until `unfed forget --class` retires that class."
        )
    if any(event.request == request.number and event.unchecked for event in state.events(Copies)):
        said.append("The list of people was lost and entered again. Only its length could be checked.")
    if erasure.get("categories_unchecked"):
        said.append(
            "Not every site could be asked which categories it has. `unfed train` asks again, and erases the "
            "name of any that only the erased rows had."
        )
    if request.redone is not None:
        said.append(
            "This erasure was carried out again, after the project was restored from an older backup."
        )
    return said


def purged(erasure: dict[str, Any], purge: dict[str, Any]) -> list[str]:
    """What was deleted at the coordinator, and then what the sites reported."""
    what = list(erasure["purged"])
    if sites := purge.get("personal_models"):
        what.append(f"the personal models of {', '.join(sites)}")
    if purge.get("row_hashes"):
        what.append("the sites' own hashes of the erased rows")
    return what


def requests_named(numbers: Sequence[int]) -> str:
    more = f" and {len(numbers) - _MOST_REQUESTS:,} more" if len(numbers) > _MOST_REQUESTS else ""
    return f"request{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:_MOST_REQUESTS]))}{more}"


def sat_out(pending: Sequence[Request]) -> list[str]:
    """The note for a command that trained while those requests were pending."""
    if len(pending) > 1:
        named = requests_named([request.number for request in pending]).capitalize()
        return [f"{named} are still pending, so their data sat out. `unfed forget DIR --pending` meets them."]
    return [f"Request {one.number} ({one.scope}) is still pending, so its data sat out." for one in pending]


def _refreshed_while_pending(state: State, number: int) -> bool:
    own = [
        e.number for e in state.entries if e.kind in ("request", "erasure") and e.body["request"] == number
    ]
    return any(entry.kind == "refresh" and own[0] < entry.number < own[-1] for entry in state.entries)


def _rows_remain(count: int | None) -> str:
    return (
        f"The erased rows{f' ({count:,})' if count else ''} will never train again, but remain in the sites' "
        "own files unless their owners delete them. unfed never edits those files."
    )


def _about_the_list(people: Mapping[str, Any]) -> list[str]:
    said = []
    if unmatched := people["unmatched"]:
        places = people.get("unmatched_places", [])
        named = ", ".join(map(str, places[:_MOST_NAMED])) + (", …" if len(places) > _MOST_NAMED else "")
        where = f" (in the list's order, no. {named})" if places else ""
        barred = " They are barred in advance: rows that arrive under them will never train."
        said.append(
            f"{unmatched:,} of the {people['listed']:,} ids matched nobody{where}, and erased nothing."
            + (barred if people.get("in_advance") else "")
        )
    if earlier := people["already_erased"]:
        said.append(f"{earlier:,} of the ids had been erased before.")
    if elsewhere := people.get("kept_elsewhere"):
        said.append(
            f"{elsewhere:,} of the ids also occur at sites that the request did not name. Those rows stay."
        )
    return said
