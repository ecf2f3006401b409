from bertsmith.models.weights import PICKLED_FILE as PICKLED_FILE  # compat
from bertsmith.models.weights import convert_pickled as convert_pickled  # compat
