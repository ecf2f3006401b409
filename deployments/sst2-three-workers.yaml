# SST-2 on three pods with MultiWorkerMirroredStrategy, with the GLUE settings of BERT's authors.
model: google-bert/bert-base-uncased
data:
  train: hf://datasets/stanfordnlp/sst2
  test: hf://datasets/stanfordnlp/sst2/data/validation-* # its test split has no labels
  text: sentence
  label: label
tokenize: {max_length: 128}
train: {engine: tensorflow, epochs: 3, batch_size: 32, learning_rate: 2.0e-5}
compute: {pool: kubernetes, workers: 3, devices: 1}
