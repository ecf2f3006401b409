"""A registered model's page: its champion, its score over versions, and each decision."""

from collections.abc import Callable
from functools import partial

from bertsmith.registry import Ledger
from bertsmith.registry.ledger import UNSEEN_SPLIT
from bertsmith.report import REPORT_FILE
from bertsmith.report.links import page_link
from bertsmith.report.rendering import render
from bertsmith.store import Store

PAGES_FOLDER = "registry/pages"


def model_page_uri(ledger: Ledger) -> str:
    return f"{ledger.store.root.uri}/{PAGES_FOLDER}/{ledger.slug}.html"


def write_model_page(store: Store, name: str) -> None:
    """For a browser that opens the store itself. The pages' server renders its own."""
    written = 0
    # Someone may change the history meanwhile, and write their page first.
    while (ledger := Ledger(store, name)).length != written:
        # A bucket's browser address redirects to another host, where relative links would break.
        page = render_model_page(ledger, partial(page_link, store) if store.root.remote else None)
        store.root.write(f"{PAGES_FOLDER}/{ledger.slug}.html", page.encode())
        written = ledger.length


def render_model_page(ledger: Ledger, link_to: Callable[[str], str] | None = None) -> str:
    entries = [ledger.entry(number) for number in range(1, ledger.length + 1)]
    versions = {entry.added.number: entry.added for entry in entries if entry.added}
    reports = {number: f"{x.folder}/{REPORT_FILE}" for number, x in versions.items()}
    root, current = ledger.store.root.uri, versions[ledger.state.champion or ledger.latest_number]
    split = next((x for x in ("test", UNSEEN_SPLIT) if x in current.scores), "validation")
    scores = {
        number: score
        for number, x in versions.items()
        if x.objective == current.objective
        and (score := x.scores.get(split, {}).get(current.metric)) is not None
    }
    variables = {
        "name": ledger.name,
        "state": ledger.state,
        "current": current,
        "entries": entries[::-1],
        "versions": versions,
        "scores": scores,
        "split": split,
        "split_title": "unseen validation" if split == UNSEEN_SPLIT else split,
        "champions": {entry.state.champion for entry in entries},
        "reports": {
            number: link_to(f"{root}/{path}") if link_to else f"../../{path}"
            for number, path in reports.items()
        },
    }
    return render("model.html.jinja", variables)
