from bertsmith.objectives.scores import MISTAKES_FILE as MISTAKES_FILE  # compat
from bertsmith.objectives.scores import PREDICTIONS_FILE as PREDICTIONS_FILE  # compat
from bertsmith.objectives.scores import read_predictions as read_predictions  # compat
