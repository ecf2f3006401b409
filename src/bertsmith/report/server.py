"""A web server for the store's reports, model pages and TensorBoard, and for nothing else in it."""

import base64
import re
import secrets

from a2wsgi import WSGIMiddleware
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from bertsmith.errors import BertsmithError
from bertsmith.registry.ledger import Ledger, all_ledgers, model_name_of
from bertsmith.report.model_page import PAGES_FOLDER, render_model_page
from bertsmith.report.rendering import render
from bertsmith.report.tensorboard import LazyTensorBoard
from bertsmith.store import Store

LOOPBACK = ("127.0.0.1", "localhost")
_REPORT = re.compile(
    r"(steps/(report|comparison)/\w{1,64}/\w{1,64}|registry/models/[\w-]{1,80}/\d{1,9}-\w{1,64})"
    r"/report\.html",
    re.ASCII,
)
_MODEL_PAGE = re.compile(rf"{PAGES_FOLDER}/([\w-]{{1,80}})\.html", re.ASCII)
_HEADERS = {
    # Whoever can write to the store must not get to run scripts beside Prefect's API.
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_NOT_FOUND = (
    "There is no such page in this server's store. `bertsmith store clean` removes old ones."
)


def create_app(store: Store, host: str, login: str = "") -> Starlette:
    """`host` is where it listens. `login` is USER:PASSWORD, or empty for none."""

    def page(request: Request) -> Response:
        path, content = request.path_params["path"], None
        try:
            if not path:
                variables = {"ledgers": all_ledgers(store), "folder": PAGES_FOLDER}
                content = render("index.html.jinja", variables).encode()
            elif _REPORT.fullmatch(path):
                content = store.root.read(path)
            elif (match := _MODEL_PAGE.fullmatch(path)) and (
                name := model_name_of(store, match[1])
            ):
                content = render_model_page(Ledger(store, name)).encode()
        except BertsmithError as error:
            return PlainTextResponse(str(error), 500, _HEADERS)
        if content is None:
            return PlainTextResponse(_NOT_FOUND, 404, _HEADERS)
        return HTMLResponse(content, headers=_HEADERS)

    # Or a web page could read these, by pointing a name of its own at 127.0.0.1.
    hosts = LOOPBACK if host in LOOPBACK else None
    return Starlette(
        routes=[
            Mount("/tensorboard", WSGIMiddleware(LazyTensorBoard(store.root / "tensorboard"))),  # type: ignore[arg-type]
            Route("/{path:path}", page),
        ],
        middleware=[
            Middleware(TrustedHostMiddleware, allowed_hosts=hosts),
            Middleware(_BasicAuth, login),
        ],
    )


class _BasicAuth:
    def __init__(self, app: ASGIApp, login: str) -> None:
        self.app = app
        self.expected = b"Basic " + base64.b64encode(login.encode()) if login else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.app
        if self.expected and scope["type"] != "lifespan":
            given = Headers(scope=scope).get("authorization", "").encode()
            if not secrets.compare_digest(given, self.expected):
                challenge = {"WWW-Authenticate": 'Basic realm="bertsmith"'}
                app = PlainTextResponse("Log in as you do to Prefect.", 401, challenge)
        await app(scope, receive, send)
