"""Admit a request, or refuse it at once with a 4xx status."""

import asyncio
import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from fastapi import HTTPException, Request
from pydantic import BaseModel, ValidationError

from bertsmith.errors import did_you_mean
from bertsmith.serving.settings import Limits, Parameters

Body = TypeVar("Body", bound=BaseModel)
# A stalled client would otherwise keep its place in the queue, and hold up a shutdown.
BODY_SECONDS = 30


def check_token(request: Request, api_key: str) -> None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    matches = secrets.compare_digest(token.strip().encode("latin-1"), api_key.encode())
    if api_key and not (matches and scheme.lower() == "bearer"):
        message = "Send the server's BERTSMITH_API_KEY in the header `Authorization: Bearer KEY`."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


class Admission:
    """Counts the requests in flight. Only the event loop's thread uses it."""

    def __init__(self, limit: int) -> None:
        self.limit, self.count = limit, 0

    @contextmanager
    def slot(self) -> Iterator[None]:
        if self.count >= self.limit:
            message = f"The queue is full, with {self.limit:,} requests (--max-requests). Retry."
            raise HTTPException(429, message, {"Retry-After": "1"})
        self.count += 1
        try:
            yield
        finally:
            self.count -= 1


async def read_body(request: Request, schema: type[Body], limits: Limits) -> Body:
    body, size = bytearray(), int(request.headers.get("content-length", 0))
    if size <= limits.max_body_bytes:
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if (size := len(body)) > limits.max_body_bytes:
                        break
        except TimeoutError:
            message = f"The body did not arrive within {BODY_SECONDS} s."
            raise HTTPException(408, message, {"Connection": "close"}) from None
    if size > limits.max_body_bytes:
        limit = f"{limits.max_body_bytes:,} bytes (--max-body-bytes)"
        raise HTTPException(413, f"The body is over {limit}. Send it in several requests.")
    try:
        # Not pydantic's parser, which would fail every row for one's lone surrogate.
        document = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not JSON: {error}.") from None
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        raise HTTPException(422, _describe(error, schema)) from None


def check_rows(count: int, limits: Limits) -> None:
    if count > limits.max_rows:
        limit = f"{limits.max_rows:,} (--max-rows)"
        raise HTTPException(413, f"{count:,} rows are more than {limit}. Send several requests.")


def _describe(error: ValidationError, schema: type[BaseModel]) -> str:
    problem = error.errors(include_input=False)[0]
    place = ".".join(map(str, problem["loc"]))[:80]
    if problem["type"] == "extra_forbidden":
        names = Parameters.model_fields if len(problem["loc"]) > 1 else schema.model_fields
        advice = did_you_mean(place.rpartition(".")[2], names) or f" Use {', '.join(names)}."
        return f"There is no {place}.{advice}"
    if not place or problem["type"] == "missing":
        return f"The body should be a JSON object with `{next(iter(schema.model_fields))}`."
    return f"{place}: {problem['msg']}."
