"""One file on a web server, fingerprinted by its ETag."""

from pathlib import Path
from typing import Any

from bertsmith.errors import InputError
from bertsmith.runtime import environment
from bertsmith.sources.base import TIMEOUT_SECONDS, Exclude, Source, exclude_nothing
from bertsmith.sources.retry import IncompleteDownloadError
from bertsmith.sources.snapshot import SourceFile
from bertsmith.store.digests import hash_file


class HttpSource(Source):
    prefixes = ("https://", "http://")
    syntax = "https://"

    def list_files(self, split: str, exclude: Exclude = exclude_nothing) -> list[SourceFile]:
        with self._get() as response:
            # A weak ETag or a date can stay the same over an edit.
            etag = response.raise_for_status().headers.get("ETag", "W/")
        return [SourceFile(self.title, None if etag.startswith("W/") else etag, self._download)]

    def _get(self) -> Any:
        import httpx

        try:
            scheme = httpx.URL(self.address).scheme
        except httpx.InvalidURL as error:
            raise InputError(f"{self.title} is not a valid address: {error}.") from None
        return httpx.stream(
            "GET",
            self.address,
            headers={"Accept-Encoding": "identity"},
            proxy=environment.get_secret(f"{scheme}_proxy", f"{scheme.upper()}_PROXY"),
            follow_redirects=True,
            timeout=TIMEOUT_SECONDS,
        )

    def _download(self, target: Path) -> None:
        # httpx raises when a framed body ends early. With no framing, only a second copy can tell.
        if self._download_once(target):
            return
        first = hash_file(target)
        self._download_once(target)
        if hash_file(target) != first:
            raise IncompleteDownloadError("two downloads differed, and the server gives no length")

    def _download_once(self, target: Path) -> bool:
        """Returns whether the body was framed."""
        with self._get() as response, target.open("wb") as file:
            file.writelines(response.raise_for_status().iter_bytes())
        return "Content-Length" in response.headers or "Transfer-Encoding" in response.headers
