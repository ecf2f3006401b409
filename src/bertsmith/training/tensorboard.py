"""TensorBoard's event file, written without a framework and readable while the run goes on.

It uses TensorBoard's RecordWriter, which loads in 0.13 s. The higher-level writers load a whole
framework into every worker: TensorBoard's own imports TensorFlow (5.5 s, 730 MB), and tensorboardX
imports PyTorch (1.9 s).
"""

import os
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from textwrap import indent
from typing import Any

import yaml
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from bertsmith.store.folder import Folder
from bertsmith.training.jobs import TrainJob

# A bucket's object cannot be appended to, so the whole file is uploaded again this often.
UPLOAD_SECONDS = 20


class TensorBoardWriter(AbstractContextManager["TensorBoardWriter"]):
    def __init__(self, job: TrainJob, after_step: int, log: Callable[[str], None]) -> None:
        self.folder = Folder(job.tensorboard)
        self.log = log
        # TensorBoard reads a folder's files in the order of their names.
        self._name = f"events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex[:8]}"
        self._scratch = tempfile.TemporaryDirectory(prefix="bertsmith-")
        self._path = Path(self._scratch.name if self.folder.remote else self.folder.uri, self._name)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._records = RecordWriter(self._path.open("wb"))
        self._next_upload = 0.0

        self._write(file_version="brain.Event:2")
        # Readers drop what an earlier attempt logged from this step on.
        start = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._write(step=after_step + 1, session_log=start)
        self.add_text("recipe", after_step, yaml.safe_dump(job.recipe, sort_keys=False))

    def __exit__(self, *_: object) -> None:
        self._records.close()
        self._upload()
        self._scratch.cleanup()

    def add_scalars(self, group: str, step: int, scalars: Mapping[str, float]) -> None:
        values = [{"tag": f"{group}/{name}", "simple_value": x} for name, x in scalars.items()]
        self._write(step=step, summary=summary_pb2.Summary(value=values))
        if time.monotonic() >= self._next_upload:
            self._upload()

    def add_text(self, tag: str, step: int, text: str) -> None:
        code_block = indent(text, "    ")  # so that Markdown leaves it alone
        self._write(step=step, summary=text_pb(tag, code_block))

    def _write(self, **fields: Any) -> None:
        self._records.write(event_pb2.Event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()

    def _upload(self) -> None:
        # Vertex AI's managed TensorBoard reads from a folder of its own choosing.
        managed = os.environ.get("AIP_TENSORBOARD_LOG_DIR")
        for target in filter(None, [self.folder.uri if self.folder.remote else None, managed]):
            try:
                Folder(target).put(self._path, self._name)
            except Exception as error:  # a bucket client has many types; none should end the run
                self.log(f"TensorBoard's log could not be uploaded to {target}: {error}")
        self._next_upload = time.monotonic() + UPLOAD_SECONDS
