"""transformers' Trainer at its best: half precision, grouping by length, fused AdamW.

Prints JSON: its rows a second over one epoch after a first step, or with --test its accuracy.
"""

import argparse
import json
import math
import tempfile
import time
from typing import Any

import torch
import transformers
from datasets import Dataset


class StepTimer(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, arguments: Any, state: Any, *_: Any, **__: Any) -> None:
        if torch.cuda.is_available() and state.global_step in (1, state.max_steps):
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())


def encode(row: dict[str, Any], tokenizer: Any, max_length: int, classes: list[Any]) -> Any:
    if "text" in row:
        encoded = tokenizer(row["text"], truncation=True, max_length=max_length)
        return {**encoded, "label": classes.index(row["label"])}
    encoded = tokenizer(row["question"], row["context"])
    start, text = row["answers"]["answer_start"][0], row["answers"]["text"][0]
    first, last = (
        encoded.char_to_token(at, sequence_index=1) for at in (start, start + len(text) - 1)
    )
    return {**encoded, "start_positions": first or 0, "end_positions": last or 0}


def read(path: str) -> list[dict[str, Any]]:
    with open(path, encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", help="JSON Lines with text and label, or SQuAD's questions")
    for name in ("--model", "--precision", "--device", "--test"):
        parser.add_argument(name)
    for name in ("--batch-size", "--max-length", "--epochs", "--seed"):
        parser.add_argument(name, type=int)
    parser.add_argument("--learning-rate", type=float)
    options = parser.parse_args()

    transformers.set_seed(options.seed)
    rows, tokenizer = read(options.rows), transformers.AutoTokenizer.from_pretrained(options.model)
    classes = sorted({row["label"] for row in rows if "label" in row})
    encoded = [encode(row, tokenizer, options.max_length, classes) for row in rows]
    if classes:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            options.model, num_labels=len(classes)
        )
    else:
        model = transformers.AutoModelForQuestionAnswering.from_pretrained(options.model)
    if options.test:
        course = {"num_train_epochs": options.epochs, "train_sampling_strategy": "group_by_length"}
    else:
        # The rows come grouped already. The first batch is taken twice, and timed once.
        steps = math.ceil(len(rows) / options.batch_size) + 1
        course = {"max_steps": steps, "train_sampling_strategy": "sequential"}
    clock = StepTimer()
    with tempfile.TemporaryDirectory() as scratch:
        arguments = transformers.TrainingArguments(
            scratch,
            learning_rate=options.learning_rate,
            warmup_steps=0.1,
            weight_decay=0.01,
            seed=options.seed,
            per_device_train_batch_size=options.batch_size,
            bf16=options.precision == "bfloat16",
            fp16=options.precision == "float16",
            use_cpu=options.device == "cpu",
            optim="adamw_torch_fused",
            save_strategy="no",
            logging_strategy="no",
            report_to=[],
            disable_tqdm=True,
            **course,
        )
        data = Dataset.from_list(encoded)
        transformers.Trainer(
            model, arguments, train_dataset=data, processing_class=tokenizer, callbacks=[clock]
        ).train()
    if not options.test:
        print(json.dumps({"rows_per_second": len(rows) / (clock.ends[-1] - clock.ends[0])}))
        return
    # Not Trainer.predict, which returns rows in another order when it groups them.
    test = [encode(row, tokenizer, options.max_length, classes) for row in read(options.test)]
    test.sort(key=lambda row: len(row["input_ids"]))
    pad, right = transformers.DataCollatorWithPadding(tokenizer), 0
    with torch.no_grad():
        for start in range(0, len(test), 64):
            batch = pad(test[start : start + 64]).to(model.device)
            right += int((model.eval()(**batch).logits.argmax(-1) == batch["labels"]).sum())
    print(json.dumps({"accuracy": right / len(test)}))


if __name__ == "__main__":
    main()
