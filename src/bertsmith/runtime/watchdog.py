"""End a child process even if its parent is killed."""

import subprocess


class Watchdog:
    """`target` is a process's id, or the negated id of a process group."""

    def __init__(self, target: int) -> None:
        # The pipe closes without a line only if this process is killed.
        line = ["sh", "-c", 'read _ || kill -s TERM -- "$0"', str(target)]
        self._shell = subprocess.Popen(line, stdin=subprocess.PIPE, start_new_session=True)

    def dismiss(self) -> None:
        self._shell.communicate(b"\n")
