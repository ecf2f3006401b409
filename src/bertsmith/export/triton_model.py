"""Texts in, predictions out, for Triton's Python backend. It needs bertsmith in Triton's Python."""

from importlib import import_module
from pathlib import Path
from typing import Any


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        self.utils, self.model = import_module("triton_python_backend_utils"), None
        [export] = Path(args["model_repository"]).parent.glob("*/1/export.json")
        try:
            self.model = import_module("bertsmith.serving.triton").TextModel(export.parent)
        except Exception as error:
            # Triton exits if any model fails to load, and the one beside this needs none of this.
            self.error = f"The text model needs bertsmith in Triton's Python: {error!r}"
            self.utils.Logger.log_warn(self.error)

    def execute(self, requests: list[Any]) -> list[Any]:
        if not self.model:
            return [self._refuse(self.error) for _ in requests]
        import numpy as np

        parsed = [
            ({x.name(): x.as_numpy().ravel().tolist() for x in each.inputs()}, each.parameters())
            for each in requests
        ]
        responses = []
        for result in self.model.execute(parsed):
            if isinstance(result, Exception):
                responses.append(self._refuse(str(result)))
            else:
                tensor = self.utils.Tensor("prediction", np.array(result, object).reshape(-1, 1))
                responses.append(self.utils.InferenceResponse([tensor]))
        return responses

    def _refuse(self, message: str) -> Any:
        return self.utils.InferenceResponse([], self.utils.TritonError(message))
