"""The `bertsmith` command. Exit status: 0 success, 2 bad input, 1 any other failure."""

import gc
import io
import logging
import os
import signal
import sys
import threading
from importlib.metadata import version

from cyclopts import App, CycloptsError

from bertsmith.cli import commands, labels, models, serve, store, terminal
from bertsmith.errors import BertsmithError, InputError, translate_disk_full
from bertsmith.runtime.startup import apply_cpu_limit, raise_gc_threshold, refuse_windows


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        terminal.err(prefix + record.getMessage())


def _resend_dropped_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that arrives while a finalizer runs."""
    if unraisable.exc_type is KeyboardInterrupt:
        # From a timer, or it would be raised in this hook and dropped again.
        thread_id = threading.main_thread().ident or 0
        threading.Timer(0.05, signal.pthread_kill, (thread_id, signal.SIGINT)).start()
    else:
        sys.__unraisablehook__(unraisable)


def main() -> None:
    sys.unraisablehook = _resend_dropped_interrupt
    raise_gc_threshold()
    apply_cpu_limit()
    if isinstance(sys.stdout, io.TextIOWrapper):  # as Python does for standard error
        sys.stdout.reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    gc.freeze()  # or the garbage collection at exit takes half a second
    sys.exit(status)


def run(arguments: list[str]) -> int:
    _configure_logging()
    try:
        refuse_windows()
        with translate_disk_full():
            _build_app()(arguments, exit_on_error=False, print_error=False)
    except (CycloptsError, InputError) as error:
        return _fail(str(error), 2)
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (BertsmithError, OSError) as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return _fail("Interrupted. Finished steps are kept for the next run.", 1)
    return 0


def _build_app() -> App:
    app = App(
        name="bertsmith",
        help="Turn a file of labelled text into a fine-tuned, scored and verified encoder.",
        version=lambda: version("bertsmith"),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    names = ("train", "retrain", "sweep", "inspect", "evaluate", "export", "predict")
    for name in (*names, "up", "pages", "deploy", "doctor"):
        app.command(getattr(commands, name))
    app.command(serve.serve)
    app.command(serve.serving_image)
    models_app = App(name="models", help="The registry: versions, champions and their history.")
    models_app.command(models.list_models, name="list")
    for command in (models.show, models.compare, models.promote, models.rollback):
        models_app.command(command)
    app.command(models_app)
    labels_app = App(name="labels", help="Find wrong labels, and pick the rows to label next.")
    labels_app.command(labels.check)
    labels_app.command(labels.next_rows, name="next")
    app.command(labels_app)
    store_app = App(name="store", help="The store: disk use, checksums and cleaning.")
    store_app.command(store.list_parts, name="list")
    store_app.command(store.verify)
    store_app.command(store.clean)
    app.command(store_app)
    app.command("bertsmith.cli.job:job", name="job", show=False)
    return app


def _configure_logging() -> None:
    log = logging.getLogger("bertsmith")
    if not any(isinstance(handler, _StderrHandler) for handler in log.handlers):
        log.addHandler(_StderrHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # it logs a traceback for what it raises


def _fail(message: str, status: int) -> int:
    terminal.err(f"bertsmith: {message}")
    return status
