"""Write small data files, and run the pipeline as users do."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

from small_models import tickets

COMMAND = str(Path(sys.executable).with_name("bertsmith"))


def write_csv(path, rows, header=("text", "label")):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def qa_rows(count):
    """The answer is always the number, somewhere in a passage of tickets."""
    texts = [text for text, _ in tickets() if not any(map(str.isdigit, text))]
    rows = []
    for number in range(count):
        before = " ".join(texts[number : number + 1 + number % 4]) + " "
        context = f"{before}7 {texts[-number]}"
        answers = {"text": ["7"], "answer_start": [len(before)]}
        rows.append(
            {"id": f"q{number}", "question": "Which?", "context": context, "answers": answers}
        )
    return rows


def command(*arguments, status=0, input=None, cwd=None, **environment):
    done = subprocess.run(
        [COMMAND, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        input=input,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def uncached_steps(result):
    return [name for name, step in result["steps"].items() if not step["cached"]]
