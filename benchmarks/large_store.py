"""A cache look-up and `models show`, with ten steps in the store and with 10,000."""

import shutil
import tempfile
import timeit
from functools import partial
from pathlib import Path
from statistics import median

from measuring import BERTSMITH, isolated_environment, measure

from bertsmith.examples import TICKETS
from bertsmith.store import Step, StepOutput, Store

REPEATS = 9


def build(folder: Path) -> StepOutput:
    (folder / "file").write_text("content")
    return StepOutput()


def main() -> None:
    with tempfile.TemporaryDirectory() as few, tempfile.TemporaryDirectory() as many:
        measure(
            [BERTSMITH, "retrain", TICKETS, "--small", "--epochs", 1], isolated_environment(few)
        )
        shutil.copytree(f"{few}/store/registry", f"{many}/store/registry")
        shutil.rmtree(f"{few}/store/steps")
        homes, times = {10: few, 10_000: many}, dict[int, list[tuple[float, float]]]()
        steps = [Step("work", 1, {"n": number}, "") for number in range(max(homes))]
        for count, home in homes.items():
            for step in steps[:count]:
                Store(f"{home}/store").get_or_build(step, build)
        for _ in range(REPEATS):
            for count, home in homes.items():
                find = partial(Store(f"{home}/store").find, "work", steps[0].key)
                assert find()
                show = measure(
                    [BERTSMITH, "models", "show", "tickets-small"], isolated_environment(home)
                )
                times.setdefault(count, []).append((timeit.timeit(find, number=1000), show.seconds))
    for count, pairs in times.items():
        look_up, shown = map(median, zip(*pairs, strict=True))
        print(f"{count:,} steps: a look-up {look_up:.2f} ms, models show {shown:.2f} s")


if __name__ == "__main__":
    main()
