"""The `bertsmith` command. Exit status: 0 success, 2 the user's input, 1 anything else."""

import gc
import logging
import os
import signal
import sys
import threading
from importlib.metadata import version

from cyclopts import App, CycloptsError

from bertsmith.cli import commands, models, store, terminal
from bertsmith.errors import BertsmithError, InputError, full_disk_explained
from bertsmith.runtime.startup import collect_seldom, follow_cpu_limit, refuse_windows


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        terminal.err(prefix + record.getMessage())


def _repeat_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that arrives while a finalizer runs."""
    if lost.exc_type is KeyboardInterrupt:
        # From a timer, or it would be raised in this hook and dropped again.
        target = threading.main_thread().ident or 0
        threading.Timer(0.05, signal.pthread_kill, (target, signal.SIGINT)).start()
    else:
        sys.__unraisablehook__(lost)


def main() -> None:
    sys.unraisablehook = _repeat_lost_interrupt
    collect_seldom()
    follow_cpu_limit()
    terminal.escape_unencodable()
    status = run(sys.argv[1:])
    gc.freeze()  # or the last collection takes half a second
    sys.exit(status)


def run(arguments: list[str]) -> int:
    app = App(
        name="bertsmith",
        help="Turn a file of labelled text into a fine-tuned, scored and verified encoder.",
        version=lambda: version("bertsmith"),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    runs = ("train", "retrain", "sweep", "inspect", "evaluate", "export", "predict")
    for name in (*runs, "up", "deploy", "doctor"):
        app.command(getattr(commands, name))
    registry = App(name="models", help="The registry: versions, champions and their history.")
    registry.command(models.list_models, name="list")
    for command in (models.show, models.promote, models.rollback):
        registry.command(command)
    app.command(registry)
    upkeep = App(name="store", help="The store: disk use, checksums and cleaning.")
    upkeep.command(store.list_parts, name="list")
    upkeep.command(store.verify)
    upkeep.command(store.clean)
    app.command(upkeep)
    app.command(commands.job, show=False)
    log = logging.getLogger("bertsmith")
    if not any(isinstance(handler, _ToStandardError) for handler in log.handlers):
        log.addHandler(_ToStandardError())
    log.setLevel(logging.INFO)
    log.propagate = False
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # it logs a traceback for what it raises

    try:
        refuse_windows()
        with full_disk_explained():
            app(arguments, exit_on_error=False, print_error=False)
    except (CycloptsError, InputError) as error:
        return _fail(str(error), 2)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (BertsmithError, OSError) as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return _fail("Interrupted. Finished steps are kept for the next run.", 1)
    return 0


def _fail(message: str, status: int) -> int:
    terminal.err(f"bertsmith: {message}")
    return status
