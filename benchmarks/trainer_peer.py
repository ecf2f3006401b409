"""transformers' Trainer at its best: bfloat16, grouping by length, fused AdamW.

Prints its rows a second over the steps after the first, as JSON.
"""

import argparse
import json
import tempfile
import time
from typing import Any

import transformers
from datasets import Dataset


class Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.ends.append(time.perf_counter())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", help="JSON Lines with text and label")
    parser.add_argument("--model", required=True)
    parser.add_argument("--batch-size", type=int, required=True)
    parser.add_argument("--precision", choices=["bfloat16", "float32"], required=True)
    options = parser.parse_args()

    with open(options.rows, encoding="utf-8") as file:
        data = Dataset.from_list([json.loads(line) for line in file]).class_encode_column("label")
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    data = data.map(lambda rows: tokenizer(rows["text"], truncation=True), batched=True)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        options.model, num_labels=data.features["label"].num_classes
    )
    clock = Clock()
    with tempfile.TemporaryDirectory() as scratch:
        arguments = transformers.TrainingArguments(
            scratch,
            num_train_epochs=1,
            learning_rate=1e-4,
            weight_decay=0.01,
            per_device_train_batch_size=options.batch_size,
            bf16=options.precision == "bfloat16",
            use_cpu=True,
            optim="adamw_torch_fused",
            train_sampling_strategy="group_by_length",
            save_strategy="no",
            logging_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        transformers.Trainer(
            model, arguments, train_dataset=data, processing_class=tokenizer, callbacks=[clock]
        ).train()
    speed = (len(data) - options.batch_size) / (clock.ends[-1] - clock.ends[0])
    print(json.dumps({"rows_per_second": speed}))


if __name__ == "__main__":
    main()
