from bertsmith.steps.evaluate import add_scores as add_scores  # compat
from bertsmith.steps.evaluate import analyse_evaluation as analyse_evaluation  # compat
