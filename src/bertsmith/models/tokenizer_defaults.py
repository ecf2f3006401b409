from bertsmith.models.tokenizer import TokenizerDefaults as TokenizerDefaults  # compat
from bertsmith.models.tokenizer import read_tokenizer_defaults as read_tokenizer_defaults  # compat
