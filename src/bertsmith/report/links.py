"""The addresses at which a browser opens the store's reports, model pages and curves."""

import re
from pathlib import Path
from urllib.parse import quote

from bertsmith.runtime import environment
from bertsmith.runtime.running_up import PAGES_PATH, find_up
from bertsmith.store import Store


def pages_url(store: Store) -> str | None:
    """Of the server that has this store's pages, if there is one."""
    if url := environment.get("BERTSMITH_PAGES_URL"):
        return url.rstrip("/")
    up = find_up(store.root.uri)
    return up.url + PAGES_PATH if up and up.store == store.root.uri else None


def page_link(store: Store, uri: str) -> str:
    """For an HTML file in the store."""
    scheme, _, path = uri.partition("://")
    endpoint = environment.get("AWS_ENDPOINT_URL_S3") or environment.get("AWS_ENDPOINT_URL")
    if scheme == "gs":
        return f"https://storage.cloud.google.com/{quote(path)}"
    if scheme == "s3" and not endpoint:
        bucket, _, key = path.partition("/")
        return f"https://s3.console.aws.amazon.com/s3/object/{bucket}?prefix={quote(key)}"
    if url := pages_url(store):
        return url + quote(uri.removeprefix(store.root.uri))
    return f"{endpoint.rstrip('/')}/{quote(path)}" if scheme == "s3" else Path(uri).as_uri()


def tensorboard_link(store: Store, log_dir: str) -> str | None:
    if not (url := pages_url(store)):
        return None
    run = re.sub(r"[^\w-]", ".", log_dir.rpartition("/")[2])  # the filter is a regular expression
    return f"{url}/tensorboard/?runFilter={quote(run)}#timeseries"
