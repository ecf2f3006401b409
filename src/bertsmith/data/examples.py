from bertsmith.objectives.examples import Example as Example  # compat
from bertsmith.steps.dataset import read_examples as read_examples  # compat
