"""Promote or roll back manually, and keep the `output` folder in sync with the champion."""

from bertsmith.errors import BertsmithError, InputError
from bertsmith.registry.ledger import Entry, Ledger, Version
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
    ledger = Ledger(store, name)
    if why := ledger.version(number).unfit:
        raise InputError(f"Version {number} of {name} cannot be promoted. {why}.")
    if number == ledger.state.champion:
        entry = ledger.next_entry("unchanged", number, "It is the champion already.", ledger.state)
    else:
        state = ledger.state.promote(number, new_benchmark=True)
        entry = ledger.next_entry("promoted", number, reason or "Promoted manually.", state)
    return entry if _commit(ledger, entry) else promote(store, name, number, reason)


def rollback(store: Store, name: str, reason: str | None) -> Entry:
    ledger = Ledger(store, name)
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
    why = reason or f"Rolled back manually from version {current}."
    state = ledger.state.model_copy(update=restored)
    entry = ledger.next_entry("rolled_back", champion, why, state)
    return entry if _commit(ledger, entry) else rollback(store, name, reason)


def sync_output(store: Store, name: str) -> str | None:
    """Make `output` a copy of the champion, if it is not one. Returns its location."""
    synced = None
    # Someone may promote another version meanwhile, and finish first.
    while (state := (ledger := Ledger(store, name)).state).champion and state.output:
        if synced == (state.champion, state.output):
            return state.output
        champion, output = ledger.champion(), Folder(state.output)
        files = output_files(ledger.version_folder(champion))
        if synced or not _is_in_sync(output, champion, set(files)):
            write_output(output, files, force=synced is not None)
        synced = state.champion, state.output
    return None


def _is_in_sync(output: Folder, champion: Version, names: set[str]) -> bool:
    """The folder may have extra files, such as an export that someone has added."""
    try:
        files = {name: ref.file for name, ref in output_files(output).items()}
    except BertsmithError:
        return False
    complete = names <= {*files, MODEL_CARD_FILE}
    return complete and champion.checkpoint.items() <= files.items() and is_intact(output, files)


def _commit(ledger: Ledger, entry: Entry) -> bool:
    """False if someone else has added to the history first, and the change must be retried."""
    state, version = entry.state, ledger.version(entry.version)
    new = ledger.checkpoint(version).digest  # raises if its files are missing
    if state.output:  # checked first, so that a refusal leaves the two in sync
        output = Folder(state.output)
        output.check_writable("the output", "Run this where that can be written.")
        check_no_overwrite(output, output_files(ledger.version_folder(version)))
    if entry.action != "unchanged":
        # Withdraw the old champion, or the next scheduled run could undo this change.
        old = ledger.state.champion and digest_of_files(ledger.champion().checkpoint)
        state.withdrawn = [x for x in dict.fromkeys([*state.withdrawn, old]) if x and x != new]
        if not ledger.append(entry):
            return False
    sync_output(ledger.store, ledger.name)
    return True
