"""Forward our log to the run, and keep the tracebacks of explained errors out of it."""

import logging

from prefect import get_run_logger
from prefect.exceptions import MissingContextError
from prefect.runtime import flow_run, task_run

from bertsmith.redaction import redact_text

log = logging.getLogger("bertsmith")

# By run id, the message of its error, and whether that replaces Prefect's last line.
_failures: dict[str, tuple[str, bool]] = {}


class _RunLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            get_run_logger().log(record.levelno, "%s", redact_text(record.getMessage()))
        except MissingContextError:
            if log.handlers == [self]:  # such as a Predictor, after the flow
                logging.getLogger().handle(record)


_RUN_LOG_HANDLER = _RunLogHandler()


def forward_log() -> None:
    log.addHandler(_RUN_LOG_HANDLER)
    log.propagate = False  # Prefect prints the run's copy
    if log.level == logging.NOTSET:
        log.setLevel(logging.INFO)


def hide_traceback(error: BaseException, as_last_line: bool) -> None:
    """For the error that ends this task or flow. A flow that called ours still logs its own."""
    _failures[str(task_run.id or flow_run.id)] = str(error), as_last_line
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_filter_failure)


def _filter_failure(record: logging.LogRecord) -> bool:
    run = getattr(record, "task_run_id", None) or getattr(record, "flow_run_id", "")
    if run not in _failures:
        return True
    (message, as_last_line), line = _failures[run], record.getMessage()
    if as_last_line and line.startswith("Finished in state Failed"):
        record.msg, record.args = message, ()
        record.levelno, record.levelname = logging.ERROR, "ERROR"
    repeats = record.exc_info and str(record.exc_info[1]) == message
    return not (repeats or line.startswith("Task run failed with state"))
