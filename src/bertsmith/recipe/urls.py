from bertsmith.recipe.secrets import expand_variables as expand_variables  # compat
from bertsmith.recipe.secrets import strip_secrets as strip_secrets  # compat
