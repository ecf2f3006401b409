"""Cloud Storage through gcsfs, with its many exception types turned into our errors."""

from collections.abc import Callable
from typing import Any

from bertsmith.errors import BertsmithError, InterruptionError, is_out_of_space
from bertsmith.runtime import environment


def bucket_filesystem() -> Any:
    # Not fsspec's `gs`, a subclass that first asks Google over gRPC what kind of bucket this is.
    from gcsfs.core import GCSFileSystem

    # Listings are never cached: other machines write to the same bucket.
    options: dict[str, Any] = {"use_listings_cache": False}
    if key_file := environment.get_secret("GOOGLE_APPLICATION_CREDENTIALS"):
        options["token"] = key_file
    if emulator := environment.get("STORAGE_EMULATOR_HOST"):
        options |= {"token": "anon", "endpoint_url": emulator}
    return GCSFileSystem(**options)


class Bucket:
    """Proxies the file system's methods. gcsfs tries a request six times, for 60 s each."""

    def __init__(self, uri: str) -> None:
        self._name, self._filesystem = "/".join(uri.split("/")[:3]), bucket_filesystem()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return getattr(self._filesystem, method)(*args, **kwargs)
            except (FileNotFoundError, FileExistsError):
                raise
            except Exception as error:
                if is_out_of_space(error):  # this machine's disk
                    raise
                raise self._translate(error) from error

        return call

    def _translate(self, error: Exception) -> BertsmithError:
        from gcsfs.retry import is_retriable

        cause = (" ".join(str(error).split())[:300] or type(error).__name__).rstrip(".")
        denied = getattr(error, "code", None) == 401 or type(error).__name__ == "RefreshError"
        if denied or not (is_retriable(error) or isinstance(error, TimeoutError)):
            return BertsmithError(f"The bucket {self._name} refused a request: {cause}")
        return InterruptionError(
            f"The bucket {self._name} does not answer: {cause}. Run again once it is back; "
            "finished steps and checkpoints are kept."
        )
