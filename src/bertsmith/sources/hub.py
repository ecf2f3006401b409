"""Data sets and models on the Hugging Face Hub, fingerprinted by their commit."""

import re
import shutil
import uuid
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from bertsmith.errors import BertsmithError, InputError, format_list
from bertsmith.runtime import environment
from bertsmith.sources.base import TIMEOUT_SECONDS, Exclude, Source, exclude_nothing
from bertsmith.sources.snapshot import SourceFile
from bertsmith.store.digests import digest_of_values
from bertsmith.store.folder import Folder

# The hub's own refs, whose slashes start no path.
SPECIAL_REVISION = re.compile(r"@refs/(convert/\w+|pr/\d+)")
_HINT = "Add a folder, file or glob to its end"
_DATA_FILE = re.compile(r"\.(parquet|jsonl?|[ct]sv)(\.gz)?$")
_SHARD_NUMBER = re.compile(r"\d{2,}(-of-\d+)?(-[0-9a-f]{8,})?")


class HubSource(Source):
    """hf://datasets/OWNER/NAME[@REVISION][/CONFIG, FOLDER, FILE or GLOB]"""

    prefixes = ("hf://",)
    syntax = "hf://datasets/OWNER/NAME"

    def identity(self, split: str) -> str:
        return f"{self.address} {split}"  # one address serves every split

    def list_files(self, split: str, exclude: Exclude = exclude_nothing) -> list[SourceFile]:
        path = SPECIAL_REVISION.sub(lambda ref: ref[0].replace("/", "%2F"), self.address, count=1)
        parts = path.removeprefix("hf://").rstrip("/").split("/", 3)
        if len(parts) < 3 or parts[0] != "datasets":
            raise InputError(f"{self.title} is not a hub data set. Write {self.syntax}.")
        files, card = list_repository(f"{parts[1]}/{parts[2]}", "dataset")
        subset = parts[3] if len(parts) == 4 else ""
        if matches := [file for file in files if fnmatchcase(file.name, subset)]:
            return matches

        tables = [file.name for file in files if _DATA_FILE.search(file.name)]
        try:
            groups = _cached_split(tables, card, subset, split)
        except (ValueError, TypeError, AttributeError) as error:  # a malformed card
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise InputError(f"{self.title} has no usable splits: {cause}. {_HINT}.") from None
        if len(groups) == 1:
            [names] = groups.values()
            return [file for file in files if file.name in names]
        found = f"several sets of {split} files" if groups else f"no {split} files"
        choices = format_list(sorted(groups) or tables or [file.name for file in files])
        raise InputError(f"{self.title} has {found}. {_HINT}: {choices}.")


def list_repository(repository: str, repo_type: str) -> tuple[list[SourceFile], Any]:
    """The files at one commit and the card's metadata. `repository` is OWNER/NAME[@REVISION]."""
    from huggingface_hub import HfApi

    name, _, revision = repository.replace("%2F", "/").partition("@")
    if not re.fullmatch(r"(\w([\w.-]*\w)?/)?\w([\w.-]*\w)?", name) or re.search(r"--|\.\.", name):
        raise InputError(f"{repository} is neither a folder nor a hub id. Check its spelling.")
    secret = environment.get_secret("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
    api = HfApi(endpoint=environment.get("HF_ENDPOINT") or None, token=secret)
    info: Any = api.repo_info(
        name, repo_type=repo_type, revision=revision or None, timeout=TIMEOUT_SECONDS
    )

    def download(file: str, target: Path) -> None:
        cached = api.hf_hub_download(name, file, repo_type=repo_type, revision=info.sha)
        shutil.copyfile(str(cached), target)

    names = sorted(sibling.rfilename for sibling in info.siblings or [])
    return [SourceFile(file, info.sha, partial(download, file)) for file in names], info.card_data


def _cached_split(names: list[str], card: Any, subset: str, split: str) -> dict[str, list[str]]:
    """Cached on disk, because `datasets` takes over a second to import."""
    cache = Folder(str(user_cache_path("bertsmith") / "splits"))
    name = f"{digest_of_values([names, repr(card), subset, split, version('datasets')])}.json"
    with suppress(OSError, KeyError):
        return dict((cache.read_json(name, 1) or {})["groups"])
    groups = _resolve_split(names, card, subset, split)
    with suppress(OSError, BertsmithError):  # a container's home may be read-only
        cache.write_json(name, {"format_version": 1, "groups": groups})
    return groups


def _resolve_split(names: list[str], card: Any, subset: str, split: str) -> dict[str, list[str]]:
    """The split's files as `datasets` resolves them. Several groups if the choice is ambiguous."""
    import datasets
    import fsspec

    resolver = datasets.data_files
    configs = datasets.utils.metadata.MetadataConfigs.from_dataset_card_data(card or {})
    config = configs.get(subset or configs.get_default_config_name(), {})
    folder = config.get("data_dir", "" if config.get("data_files") else subset).strip("/")
    # Empty files in memory: `datasets` then makes no request, whatever addresses a card names.
    # They are in lower case, so that Train.csv is found too.
    memory, root = fsspec.filesystem("memory"), f"memory:///{uuid.uuid4().hex}"
    base = f"{root}/{folder.lower()}".rstrip("/")
    memory.pipe({f"{root}/.keep": b""} | {f"{root}/{name.lower()}": b"" for name in names})
    groups: dict[str, list[str]] = {}
    try:
        if "::" in f"{base} {config.get('data_files')}":  # fsspec would open what follows it
            raise ValueError("its card or folder names a chained address")
        declared = config.get("data_files") and resolver.sanitize_patterns(config["data_files"])
        for name, patterns in (declared or resolver.get_data_patterns(base)).items():
            if not set(re.split("[^a-z]+", str(name))) & set(resolver.SPLIT_KEYWORDS[split]):
                continue
            paths = set()
            for pattern in patterns:
                with suppress(FileNotFoundError):
                    paths.update(resolver.resolve_pattern(f"{base}/{pattern.lower()}", base))
            for file in (file for file in names if f"{root}/{file.lower()}" in paths):
                # Undeclared files that differ in more than a shard number are other subsets or
                # formats, which `datasets` would concatenate.
                group = patterns[0] if declared else _SHARD_NUMBER.sub("*", file)
                groups.setdefault(group, []).append(file)
    except resolver.EmptyDatasetError:
        pass
    finally:
        memory.rm(root, recursive=True)
    return groups
