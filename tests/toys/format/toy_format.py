"""A toy export format: the ONNX file, gzipped."""

import gzip
import tempfile
from pathlib import Path

from bertsmith.formats.base import BASE_FORMAT, Format
from bertsmith.formats.onnx.runner import OnnxRunner


class GzippedOnnx(Format):
    title = "gzipped ONNX export"
    file_name = "model.onnx.gz"
    built_from = BASE_FORMAT

    def build(self, request):
        request.target.write_bytes(gzip.compress(request.source.local_path().read_bytes()))

    def load(self, folder, files, device):
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.onnx")
            path.write_bytes(gzip.decompress((folder / self.file_name).read_bytes()))
            return OnnxRunner(path)
