# SQuAD v1.1 on the eight cards of one Gaudi host, with Intel's settings: 24 rows a card.
model: google-bert/bert-large-uncased-whole-word-masking
data:
  train: hf://datasets/rajpurkar/squad
  test: hf://datasets/rajpurkar/squad/plain_text/validation-*
tokenize: {max_length: 384, stride: 128}
train: {engine: torch, precision: bfloat16, epochs: 2, batch_size: 192, learning_rate: 3.0e-5}
compute: {pool: gaudi, devices: 8}
