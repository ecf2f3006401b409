from bertsmith.objectives.dataset import Schema as Schema  # compat
from bertsmith.steps.splitting import scoring_split as scoring_split  # compat
from bertsmith.steps.splitting import training_splits as training_splits  # compat
