"""TensorBoard as a WSGI app, with only the plugins that read nothing but event files."""

import logging
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from functools import cached_property
from types import ModuleType
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from bertsmith.errors import BertsmithError
from bertsmith.store.folder import Folder

_RELOAD_SECONDS = 3
_MIRROR_SECONDS = 20

log = logging.getLogger(__name__)


class LazyTensorBoard:
    """Loaded by its first request."""

    def __init__(self, logs: Folder) -> None:
        self._logs, self._lock = logs, threading.Lock()

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        with self._lock:
            app = self._app
        # The page asks for its data by relative paths, so it need not know where it is mounted.
        return app(environ | {"SCRIPT_NAME": ""}, start_response)

    @cached_property
    def _app(self) -> WSGIApplication:
        # TensorBoard's own switch for running without TensorFlow, which would take 700 MB.
        sys.modules.setdefault("tensorboard.compat.notf", ModuleType("notf"))
        from tensorboard import assets, program
        from tensorboard.backend import application
        from tensorboard.backend.event_processing.data_ingester import LocalDataIngester
        from tensorboard.plugins.core.core_plugin import CorePluginLoader
        from tensorboard.plugins.metrics.metrics_plugin import MetricsPlugin
        from tensorboard.plugins.text.text_plugin import TextPlugin

        folder = self._start_mirror() if self._logs.remote else self._logs
        web_files = assets.get_default_assets_zip_provider()
        board = program.TensorBoard([CorePluginLoader(), MetricsPlugin, TextPlugin], web_files)
        board.configure(["", f"--logdir={folder.uri}", f"--reload_interval={_RELOAD_SECONDS}"])
        events = LocalDataIngester(board.flags)
        events.start()
        app: WSGIApplication = application.TensorBoardWSGIApp(
            board.flags, board.plugin_loaders, events.data_provider, web_files
        )
        return app

    def _start_mirror(self) -> Folder:
        """Without TensorFlow it reads a bucket through a listing that is cached for ever."""
        self._scratch = tempfile.TemporaryDirectory(prefix="bertsmith-")
        mirror = Folder(self._scratch.name)

        def update() -> None:
            for name, _ in self._logs.sizes().items() - mirror.sizes().items():
                if ".tfevents." in name and (content := self._logs.read(name)):
                    mirror.write(name, content)

        def keep_updating() -> None:
            while True:
                time.sleep(_MIRROR_SECONDS)
                try:
                    update()
                except (BertsmithError, OSError) as error:
                    log.warning("TensorBoard's curves may be out of date: %s", error)

        update()
        threading.Thread(target=keep_updating, daemon=True).start()
        return mirror
