"""The checkpoint: a Hugging Face folder, read and written without a training framework."""
