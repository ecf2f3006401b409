import re
import subprocess
import sys
from pathlib import Path


def test_the_benchmark_times_both_contenders():
    script = Path(__file__).parents[2] / "benchmarks/gpu.py"
    flags = "--models tiny --work Banking77 --contenders bertsmith Trainer --steps 2 --batch-size 4"
    done = subprocess.run([sys.executable, script, *flags.split()], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    timed = re.findall(r"\| tiny \| Banking77 \| (\w+) \| [1-9]", done.stdout)
    assert timed == ["Trainer", "bertsmith"]
