from bertsmith.steps.dataset import scoring_split as scoring_split  # compat
from bertsmith.steps.dataset import training_splits as training_splits  # compat
