"""Remote file systems through fsspec, with their many exception types turned into our errors."""

from collections.abc import Callable
from typing import Any

import fsspec

from bertsmith.errors import BertsmithError, InputError, InterruptionError, is_out_of_space
from bertsmith.runtime import environment

# Those that can create a file only if it is absent, as leases and the registry need.
BUCKET_PREFIXES = ("gs://", "s3://")
AZURE_PROTOCOLS = ("az", "abfs", "abfss")
S3_PROTOCOLS = ("s3", "s3a")
CREDENTIALS_HINTS = dict.fromkeys(
    S3_PROTOCOLS,
    "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and outside AWS also AWS_ENDPOINT_URL. "
    "For a public bucket, set FSSPEC_S3_ANON=true.",
) | dict.fromkeys(
    AZURE_PROTOCOLS,
    "Check AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT_NAME and its key.",
)
_EXTRAS = dict.fromkeys(S3_PROTOCOLS, "s3") | dict.fromkeys(AZURE_PROTOCOLS, "azure")


def is_bucket(location: str) -> bool:
    return location.startswith(BUCKET_PREFIXES)


def open_filesystem(address: str) -> tuple[Any, str]:
    """The file system and the path in it. Listings are never cached: others write there too."""
    protocol, _, path = address.partition("://")
    if protocol in ("gs", "gcs"):
        return bucket_filesystem(), path
    *outer, last = protocols = address_protocols(address)
    for name in protocols:
        try:
            fsspec.get_filesystem_class(name)
        except ImportError as error:
            fix = f'Run `pip install "bertsmith[{_EXTRAS[name]}]"`.' if name in _EXTRAS else error
            raise InputError(f"Using {name}:// needs another package. {fix}") from None
    options = {"use_listings_cache": False, **_credentials(last)}
    # A chain such as zip://rows.csv::s3://bucket/rows.zip holds its archive open.
    options = {last: options, "skip_instance_cache": True} if outer else options
    filesystem, path = fsspec.url_to_fs(address, **options)
    return filesystem, path


def address_protocols(address: str) -> list[str]:
    """Several if the address is a chain, the outermost first."""
    return [part.partition("://")[0] for part in address.split("::") if "://" in part]


def bucket_filesystem() -> Any:
    # Not fsspec's `gs`, a subclass that first asks Google over gRPC what kind of bucket this is.
    from gcsfs.core import GCSFileSystem

    options: dict[str, Any] = {"use_listings_cache": False}
    if key_file := environment.get_secret("GOOGLE_APPLICATION_CREDENTIALS"):
        options["token"] = key_file
    if emulator := environment.get("STORAGE_EMULATOR_HOST"):
        options |= {"token": "anon", "endpoint_url": emulator}
    return GCSFileSystem(**options)


def _credentials(protocol: str) -> dict[str, Any]:
    """The clients read these variables themselves, but cannot see a run's own secrets."""
    get, options = environment.get, dict[str, Any]()
    if protocol in S3_PROTOCOLS:
        region = get("AWS_REGION") or get("AWS_DEFAULT_REGION")
        options = {
            "key": get("AWS_ACCESS_KEY_ID"),
            "secret": get("AWS_SECRET_ACCESS_KEY"),
            "token": get("AWS_SESSION_TOKEN"),
            "endpoint_url": get("AWS_ENDPOINT_URL_S3") or get("AWS_ENDPOINT_URL"),
            "client_kwargs": region and {"region_name": region},
        }
    elif protocol in AZURE_PROTOCOLS:
        names = "connection_string", "account_name", "account_key", "sas_token"
        options = {name: get(f"AZURE_STORAGE_{name.upper()}") for name in names}
    return {name: value for name, value in options.items() if value}


class Bucket:
    """Proxies the file system's methods. Each client retries a request by itself."""

    def __init__(self, uri: str) -> None:
        self._name, self._protocol = "/".join(uri.split("/")[:3]), uri.partition("://")[0]
        self._filesystem, _ = open_filesystem(self._name)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return getattr(self._filesystem, method)(*args, **kwargs)
            except (FileNotFoundError, FileExistsError):
                raise
            except Exception as error:
                if is_out_of_space(error):  # this machine's disk
                    raise
                code = _s3_response(error).get("Error", {}).get("Code")
                if code == "PreconditionFailed":  # s3fs knows only AWS's own wording of it
                    raise FileExistsError(*args[:1]) from error
                if code == "ConditionalRequestConflict":
                    return call(*args, **kwargs)  # S3 asks the loser of a race to try again
                raise self._translate(error) from error

        return call

    def _translate(self, error: Exception) -> BertsmithError:
        cause = (" ".join(str(error).split())[:300] or type(error).__name__).rstrip(".")
        if not (isinstance(error, TimeoutError) or self._is_outage(error)):
            hint = f". {CREDENTIALS_HINTS[self._protocol][:-1]}" if self._protocol == "s3" else ""
            return BertsmithError(f"The bucket {self._name} refused a request: {cause}{hint}")
        return InterruptionError(
            f"The bucket {self._name} does not answer: {cause}. Run again once it is back; "
            "finished steps and checkpoints are kept."
        )

    def _is_outage(self, error: Exception) -> bool:
        if self._protocol == "s3":
            status = _s3_response(error).get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            kinds = {kind.__name__ for kind in type(error).__mro__}
            return status >= 500 or not kinds.isdisjoint({"ConnectionError", "HTTPClientError"})
        from gcsfs.retry import is_retriable

        denied = getattr(error, "code", None) == 401 or type(error).__name__ == "RefreshError"
        return not denied and bool(is_retriable(error))


def _s3_response(error: Exception) -> dict[str, Any]:
    """s3fs raises an OSError from botocore's error, which has the server's response."""
    response = getattr(error.__cause__, "response", None)
    return response if isinstance(response, dict) else {}
