# IMDB sentiment on Vertex AI, with transformers' usual settings for BERT on sequence classification.
# Set BERTSMITH_BUCKET where the parent flow runs.
model: google-bert/bert-base-cased
data:
  train: hf://datasets/stanfordnlp/imdb
  test: hf://datasets/stanfordnlp/imdb
tokenize: {max_length: 512}
train: {engine: tensorflow, epochs: 3, batch_size: 32, learning_rate: 2.0e-5}
compute: {pool: vertex, accelerator: T4, devices: 1, machine_type: n1-standard-8}
output: gs://${BERTSMITH_BUCKET}/models/imdb
