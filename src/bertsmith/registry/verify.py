"""The registry's part in `bertsmith store verify` and `bertsmith store clean`."""

from bertsmith.registry.ledger import Ledger, model_names, name_in
from bertsmith.registry.row_hashes import Seen
from bertsmith.store import Store
from bertsmith.store.inventory import Inventory
from bertsmith.store.output import contents
from bertsmith.store.verify import IntegrityReport, verify


def verify_store_and_registry(store: Store) -> IntegrityReport:
    inventory = Inventory(store)
    report = verify(store, inventory)
    for model in inventory.entries("registry"):
        history = f"registry/history/{model.name}"
        if any(name.startswith(history) and name.endswith(".json") for name in model.files):
            with report.collect(history):
                _verify_versions(Ledger(store, name_in(store, model.name)), report)
    return report


def _verify_versions(ledger: Ledger, report: IntegrityReport) -> None:
    for number in range(1, ledger.length + 1):
        if version := ledger.entry(number).added:
            with report.collect(version.folder):
                folder = ledger.files_of(version)
                Seen.read(folder)  # raises if the row hashes are damaged
                files = {name: ref.file for name, ref in contents(folder).items()}
                report.check_files(folder, files | version.checkpoint)


def registered_data(store: Store) -> set[str]:
    """Digests of every version's data files and splits. Any version may become the champion."""
    return {
        digest
        for ledger in (Ledger(store, name) for name in model_names(store))
        for number in range(len(ledger.state.entries))
        for digest in ledger.version(number + 1).data.values()
    }
