"""The registry's part in `bertsmith store verify` and `bertsmith store clean`."""

from bertsmith.registry.ledger import Ledger, all_ledgers, read_model_name
from bertsmith.registry.row_hashes import load_row_hashes
from bertsmith.store import Store
from bertsmith.store.inventory import Inventory
from bertsmith.store.output import output_files
from bertsmith.store.verify import IntegrityReport, verify_store


def verify_store_and_registry(store: Store) -> IntegrityReport:
    inventory = Inventory(store)
    report = verify_store(store, inventory)
    for model in inventory.entries("registry"):
        history = f"registry/history/{model.name}"
        if any(name.startswith(history) and name.endswith(".json") for name in model.files):
            with report.collect(history):
                _verify_versions(Ledger(store, read_model_name(store, model.name)), report)
    return report


def _verify_versions(ledger: Ledger, report: IntegrityReport) -> None:
    for number in range(1, ledger.length + 1):
        if version := ledger.entry(number).added:
            with report.collect(version.folder):
                folder = ledger.version_folder(version)
                load_row_hashes(ledger.store, version)  # raises if they are damaged
                files = {name: ref.file for name, ref in output_files(folder).items()}
                report.check_files(folder, files | version.checkpoint)


def registered_data(store: Store) -> set[str]:
    """Digests of every version's data files and splits. Any version may become the champion."""
    versions = (x for ledger in all_ledgers(store) for x in ledger.versions_newest_first())
    return {digest for version in versions for digest in version.data.values()}
