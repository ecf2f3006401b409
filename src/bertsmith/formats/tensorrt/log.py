"""TensorRT reports failure by returning False or None, and gives the reason to its logger."""

from collections.abc import Callable
from typing import Any

from bertsmith.errors import BertsmithError


class ErrorLog:
    def __init__(self, trt: Any) -> None:
        self.lines: list[str] = []

        def log(_: Any, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self.lines.append(message)

        self.logger = type("Logger", (trt.ILogger,), {"log": log})()

    def create(self, factory: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return factory(*arguments, self.logger)
        except TypeError as error:  # how the bindings report a null object, as with no driver
            raise self.failure("start") from error

    def check(self, result: Any, action: str) -> Any:
        if result is None or result is False:
            raise self.failure(action)
        return result

    def failure(self, action: str) -> BertsmithError:
        reason = " ".join(self.lines[-5:]) or "it gave no reason"
        self.lines.clear()
        return BertsmithError(f"TensorRT could not {action}: {reason}")
