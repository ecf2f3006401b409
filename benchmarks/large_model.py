"""Peak memory of `bertsmith train` on a random model of BERT-Large's size, on each engine.

It takes three steps of 24 rows at 384 tokens, saves a checkpoint, and scores the result.
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import BERTSMITH, isolated_environment, measure

ROWS, TOKENS, STEPS = 24, 384, 3
# In a process of its own, which gives its memory back.
WRITE_MODEL = """
import sys, transformers
config = transformers.BertConfig(
    hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096
)
transformers.BertModel(config).save_pretrained(sys.argv[1])
tokenizer = transformers.AutoTokenizer.from_pretrained("google/bert_uncased_L-2_H-128_A-2")
tokenizer.save_pretrained(sys.argv[1])
"""


def write_rows(path: Path, words: list[str], count: int) -> None:
    chance = random.Random(count)
    rows = (
        {"text": " ".join(chance.choices(words, k=TOKENS)), "label": "ab"[number % 2]}
        for number in range(count)
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model, train, held = (Path(scratch, name) for name in ("model", "a.jsonl", "b.jsonl"))
        subprocess.run([sys.executable, "-c", WRITE_MODEL, model], check=True)
        vocabulary = json.loads((model / "tokenizer.json").read_text())["model"]["vocab"]
        words = [word for word in vocabulary if word.isalpha()]
        write_rows(train, words, ROWS * STEPS)
        write_rows(held, words, 4)
        for engine in sys.argv[1:] or ["tensorflow", "torch"]:
            settings = {
                "train.engine": engine,
                "train.batch_size": ROWS,
                "train.checkpoint_steps": 2,
                "tokenize.max_length": TOKENS,
                "compute.devices": 0,
                "export.formats": "[]",
            }
            command = [BERTSMITH, "train", train, "--validation", held, "--model", model, "--json"]
            command += ["--epochs=1", *(f"--set={key}={x}" for key, x in settings.items())]
            run = measure(command, isolated_environment(scratch))
            training = json.loads(run.output)["training"]
            print(
                f"{engine}, {training['precision']}: {training['steps']} steps, "
                f"{training['rows_per_second']:.2f} rows/s, {run.peak_gigabytes:.2f} GB",
                flush=True,
            )


if __name__ == "__main__":
    main()
