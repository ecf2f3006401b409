"""Make text safe to print or store: no password in a URL, and no terminal escape code."""

import re
from urllib.parse import parse_qsl, unquote

_SECRET_WORDS = re.compile(r"(?i)sig|token|key|secret|passw|pwd|credential|auth|odbc")
# Not urlsplit, which raises on a mistyped host before its password can be hidden.
_PLAIN_LOGIN = re.compile(r"(?<=://)(?:[^/?#:]*:)?([^/?#]*)@")
# People leave `/`, `?` and `#` unescaped in a password. It then runs to the last `@`.
_LOOSE_LOGIN = re.compile(r"(?<=://)[^/:\[]*:(.*)@")
_HTTP = re.compile(r"(?i)https?://")
_HTTP_WITH_PORT = re.compile(r"(?i)https?://[^/:@]*:\d*[/?#]")
_URL = re.compile(r"\w{0,20}://\S*[^\s.,:;)'\"]")
_FILE_SCHEMES = ("gs://", "s3://", "az://", "abfs://", "abfss://", "hf://")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _split_url(location: str) -> tuple[str, str, str]:
    """The bare URL, its password or token, and the options after it."""
    is_http = _HTTP.match(location)
    plain = _PLAIN_LOGIN.search(location)
    loose = None if _HTTP_WITH_PORT.match(location) else _LOOSE_LOGIN.search(location)
    # Azure writes CONTAINER@ACCOUNT, and a database's user name is no secret.
    names_only = not location.startswith(("gs://", "s3://", "hf://"))
    login = (plain or loose) if is_http else (loose or (None if names_only else plain))
    bare = location[: login.start()] + location[login.end() :] if login else location
    options = re.compile("[?#]" if is_http else "[?#;]").search(bare, bare.index("://"))
    end = options.start() if options else len(bare)
    return bare[:end], login[1] if login else "", bare[end:]


def _has_secret_option(options: str) -> bool:
    return any(_SECRET_WORDS.search(key) for key, _ in parse_qsl(re.sub("[?#;]", "&", options)))


def redact_url(location: str) -> str:
    """A location for messages, without the password or signature that a URL may hold."""
    if "://" not in location:
        return location
    bare, _, options = _split_url(location)
    # In a bucket or on the hub, `?` belongs to a glob and `#` to a name.
    in_name = location.startswith(_FILE_SCHEMES) and not _has_secret_option(options)
    return bare + options * in_name


def has_secret(location: str) -> bool:
    if "://" not in location:
        return False
    _, login, options = _split_url(location)
    return bool(login) or _has_secret_option(options)


def url_password(location: str) -> str:
    """As it is written, or empty."""
    return _split_url(location)[1] if "://" in location else ""


def remove_password(message: str, location: str) -> str:
    """For a library's error about an address, which may quote any part of it."""
    options = parse_qsl(re.sub("[?#;]", "&", _split_url(location)[2]))
    secrets = [url_password(location), *(x for key, x in options if _SECRET_WORDS.search(key))]
    for secret in filter(None, [*secrets, *map(unquote, secrets)]):
        message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", message)
    return message


def escape_control_chars(text: str) -> str:
    """Control characters, which a terminal would obey, are escaped. Tabs and newlines stay."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def redact_text(message: str) -> str:
    """For errors and log lines, which may quote a URL or a user's text."""
    return escape_control_chars(
        _URL.sub(lambda x: redact_url(x[0]) if has_secret(x[0]) else x[0], message)
    )
