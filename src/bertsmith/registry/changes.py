"""Promote or roll back manually, and keep the `output` folder in sync with the champion."""

from collections.abc import Callable, Iterable

from bertsmith.errors import BertsmithError, InputError
from bertsmith.registry.entries import Entry, State, Version
from bertsmith.registry.ledger import Ledger
from bertsmith.store import Store
from bertsmith.store.digests import digest_of_files
from bertsmith.store.folder import Folder
from bertsmith.store.output import (
    MODEL_CARD_FILE,
    check_no_overwrite,
    is_intact,
    output_files,
    write_output,
)


def promote(store: Store, name: str, number: int, reason: str | None) -> Entry:
    def build_entry(ledger: Ledger) -> Entry:
        if why := ledger.version(number).unfit:
            raise InputError(f"Version {number} of {name} cannot be promoted. {why}.")
        if number == ledger.state.champion:
            already = "It is the champion already."
            return ledger.next_entry("unchanged", number, already, ledger.state)
        state = _withdraw_old_champion(ledger, ledger.state.promote(number, new_benchmark=True))
        return ledger.next_entry("promoted", number, reason or "Promoted manually.", state)

    return _commit(store, name, build_entry)


def rollback(store: Store, name: str, reason: str | None) -> Entry:
    def build_entry(ledger: Ledger) -> Entry:
        current = ledger.state.champion
        # So that a later rollback does not return to the version that this one rejects.
        others = [pair for pair in ledger.state.earlier if pair[0] != current]
        if not others:
            raise InputError(
                f"{name} has no earlier champion to go back to. `bertsmith models promote {name} "
                "VERSION` makes any version the champion."
            )
        *earlier, (champion, benchmark) = others
        restored = {"champion": champion, "benchmark": benchmark, "earlier": earlier}
        state = _withdraw_old_champion(ledger, ledger.state.model_copy(update=restored))
        default_reason = f"Rolled back manually from version {current}."
        return ledger.next_entry("rolled_back", champion, reason or default_reason, state)

    return _commit(store, name, build_entry)


def sync_output(store: Store, name: str) -> str | None:
    """Make `output` a copy of the champion, if it is not one. Returns its location."""
    synced = None
    # Someone may promote another version meanwhile, and finish first.
    while (state := (ledger := Ledger(store, name)).state).champion and state.output:
        if synced == (state.champion, state.output):
            return state.output
        champion, output = ledger.champion(), Folder(state.output)
        files = output_files(ledger.version_folder(champion))
        if synced or not _is_in_sync(output, champion, files):
            write_output(output, files, force=synced is not None)
        synced = state.champion, state.output
    return None


def _is_in_sync(output: Folder, champion: Version, names: Iterable[str]) -> bool:
    """The folder may have extra files, such as an export that someone has added."""
    try:
        files = {name: ref.file for name, ref in output_files(output).items()}
    except BertsmithError:
        return False
    recorded = champion.checkpoint.items() <= files.items() and {*names} <= {
        *files,
        MODEL_CARD_FILE,
    }
    return recorded and is_intact(output, files)


def _withdraw_old_champion(ledger: Ledger, state: State) -> State:
    """Otherwise the next scheduled run could undo a manual change."""
    old, new = (
        number and digest_of_files(ledger.version(number).checkpoint)
        for number in (ledger.state.champion, state.champion)
    )
    withdrawn = [x for x in dict.fromkeys([*state.withdrawn, old]) if x and x != new]
    return state.model_copy(update={"withdrawn": withdrawn})


def _commit(store: Store, name: str, build_entry: Callable[[Ledger], Entry]) -> Entry:
    while True:
        ledger = Ledger(store, name)
        entry = build_entry(ledger)
        version = ledger.version(entry.version)
        ledger.checkpoint(version)  # raises if its files are missing
        if entry.state.output:  # checked first, so that a refusal leaves the two in sync
            output = Folder(entry.state.output)
            output.check_writable("the output", "Run this where that can be written.")
            check_no_overwrite(output, output_files(ledger.version_folder(version)))
        if entry.action == "unchanged" or ledger.append(entry):
            sync_output(store, name)
            return entry
