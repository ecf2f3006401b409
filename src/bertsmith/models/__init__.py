"""A model's Hugging Face folder: config, weights, tokenizer and head, with no framework."""
