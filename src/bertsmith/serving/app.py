"""The routes."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from bertsmith.errors import InputError
from bertsmith.objectives.examples import Prediction
from bertsmith.runtime import hardware
from bertsmith.serving.batcher import Batcher
from bertsmith.serving.champion import Champion, ModelId, ServedModel
from bertsmith.serving.huggingface import HubRequest
from bertsmith.serving.metrics import Metrics
from bertsmith.serving.requests import Admission, check_rows, check_token, read_body
from bertsmith.serving.settings import Parameters

_PAGE = Path(__file__).with_name("page.html")
# nginx's status for a client that has gone. Only the metrics see it.
_CLIENT_CLOSED = 499
_REFUSALS = {
    400: "The body is not JSON",
    401: "The bearer token is missing or wrong",
    408: "The body did not arrive in time",
    413: "The body is too large, or has too many rows",
    422: "The body's fields or parameters cannot be used",
    429: "The queue is full",
}

log = logging.getLogger(__name__)


class PredictRequest(BaseModel, extra="forbid"):
    instances: list[Any] = Field(
        description="Each is a text, a pair of texts, or an object with `text` and `text_pair`, or "
        "with `question` and `context`.",
        examples=[["I was charged twice"]],
    )
    parameters: Parameters | None = Field(None, examples=[{}])


class PredictResponse(BaseModel):
    predictions: list[dict[str, Any]] = Field(description="In order. A bad row has only `error`.")
    model: ModelId


class Refusal(BaseModel):
    error: str


class Service:
    """The handlers. A request keeps the version that was in service when its body arrived."""

    def __init__(self, champion: Champion) -> None:
        self.champion, self.settings = champion, champion.settings
        self.metrics, self.limits = Metrics(champion), champion.settings.limits
        self.batcher = Batcher(hardware.cores(), self.limits.max_characters, self.metrics)
        self.admission = Admission(self.limits.max_requests)
        self.metrics.in_flight.set_function(lambda: self.admission.count)

    async def predict(self, request: Request) -> Response:
        """One prediction for each instance, as `Predictor` gives it."""

        async def respond() -> Response:
            body = await read_body(request, PredictRequest, self.limits)
            served, parameters = self.champion.current, body.parameters or Parameters()
            predictions = await self._predict(request, served, body.instances, parameters)
            return _json({"predictions": predictions, "model": vars(served.id)}, _version(served))

        return await self._guard(request, respond)

    async def hugging_face(self, request: Request) -> Response:
        """The same, in the format of `huggingface_hub.InferenceClient`."""

        async def respond() -> Response:
            body = await read_body(request, HubRequest, self.limits)
            served = self.champion.current
            parameters = body.parameters_for(served.model)
            predictions = await self._predict(request, served, body.rows, parameters)
            return _json(body.response(served.model, predictions), _version(served))

        return await self._guard(request, respond)

    async def health(self) -> Response:
        """200 while the model can answer, and otherwise 503."""
        if not self.batcher.healthy:
            raise HTTPException(503, "The model no longer runs. Restart the server.")
        return _json({"status": "ok"})

    def info(self, request: Request) -> Response:
        """The model in service, the limits, drift, and why a newer champion would not load."""
        check_token(request, self.settings.api_key)
        served, failure = self.champion.current, self.champion.failure
        model, defaults, drift = served.model, served.defaults, served.drift()
        expected = defaults.target_accuracy and model.expected_answers(defaults.target_accuracy)
        details = {
            "model": vars(served.id),
            "objective": model.config.objective,
            "task": model.objective.hub_task,
            "labels": model.objective.class_names(model.config.labels),
            "example": model.objective.placeholder_input(model.config, lambda: model.tokenizer),
            "parameters": defaults.model_dump(exclude_none=True),
            "expected": expected.model_dump() if expected else None,
            "limits": asdict(self.limits),
            "drift": drift and drift.model_dump(),
            "update_failed": failure and failure._asdict(),
        }
        return _json(details)

    def prometheus(self) -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(self.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def _guard(
        self, request: Request, respond: Callable[[], Awaitable[Response]]
    ) -> Response:
        began = time.perf_counter()
        try:
            check_token(request, self.settings.api_key)
            with self.admission.slot():
                response = await respond()
        except ClientDisconnect:
            response = Response(status_code=_CLIENT_CLOSED)
        except InputError as error:
            response = _refuse(request, HTTPException(422, str(error)))
        except HTTPException as error:
            response = _refuse(request, error)
        except Exception:
            self.metrics.requests.labels(500).inc()
            raise
        self.metrics.requests.labels(response.status_code).inc()
        if response.status_code == 200:
            self.metrics.seconds.observe(time.perf_counter() - began)
        return response

    async def _predict(
        self, request: Request, served: ServedModel, rows: list[Any], parameters: Parameters
    ) -> list[Prediction]:
        check_rows(len(rows), self.limits)
        question, options = served.resolve(parameters)
        if not rows:
            return []
        answer = asyncio.wrap_future(self.batcher.submit(served, rows, question, options))
        # Once the body is read, the only message left is that the client has gone.
        gone: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([answer, gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone.cancel()
            answer.cancel()
        if answer.cancelled():
            raise ClientDisconnect
        predictions = answer.result()
        for each in predictions:
            outcome = next((key for key in ("error", "abstained") if each.get(key)), "answered")
            self.metrics.rows.labels(outcome).inc()
        if not self.batcher.healthy and any("error" in each for each in predictions):
            await self.health()
        if self.settings.log_requests:
            log.info("%s", json.dumps({"instances": rows, "predictions": predictions}))
        return predictions


def create_app(champion: Champion) -> FastAPI:
    service, settings = Service(champion), champion.settings

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        champion.follow()
        yield
        champion.stop()
        service.batcher.stop()

    app = FastAPI(
        title="bertsmith", version=version("bertsmith"), lifespan=lifespan, redoc_url=None
    )
    app.exception_handler(HTTPException)(_refuse)
    app.post("/predict", **_document(PredictRequest, PredictResponse))(service.predict)
    app.post("/", **_document(HubRequest, None))(service.hugging_face)
    app.get("/health")(service.health)
    app.get("/info")(service.info)
    app.get("/metrics")(service.prometheus)
    app.get("/", include_in_schema=False)(_page)
    if settings.predict_route:
        app.post(settings.predict_route, include_in_schema=False)(service.predict)
    if settings.health_route:
        app.get(settings.health_route, include_in_schema=False)(service.health)
    _complete_schema(app, has_token=bool(settings.api_key))
    return app


def _document(body: type[BaseModel], response: type[BaseModel] | None) -> dict[str, Any]:
    """The handlers read the body themselves, so as to refuse a large one before it is buffered."""
    content = {"application/json": {"schema": {"$ref": f"#/components/schemas/{body.__name__}"}}}
    return {
        "openapi_extra": {"requestBody": {"required": True, "content": content}},
        "response_model": response,
        "responses": {code: {"model": Refusal, "description": x} for code, x in _REFUSALS.items()},
    }


def _complete_schema(app: FastAPI, has_token: bool) -> None:
    document = app.openapi()  # which FastAPI keeps
    for body in (PredictRequest, HubRequest):
        schema = body.model_json_schema(ref_template="#/components/schemas/{model}")
        document["components"]["schemas"] |= schema.pop("$defs") | {body.__name__: schema}
    if has_token:
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]


def _page() -> HTMLResponse:
    return HTMLResponse(_PAGE.read_bytes())


def _refuse(_: Request, error: HTTPException) -> Response:
    return _json({"error": error.detail}, error.headers, error.status_code)


def _version(served: ServedModel) -> dict[str, str]:
    return {"X-Model-Version": str(served.id.version)} if served.id.version else {}


def _json(content: object, headers: Any = None, status: int = 200) -> Response:
    """In ASCII, since a message may quote a lone surrogate."""
    return Response(json.dumps(content), status, headers, "application/json")
