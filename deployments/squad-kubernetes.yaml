# SQuAD v1.1 on one GPU node, with the settings of BERT's authors. prefect.yaml schedules it weekly.
model: google-bert/bert-base-uncased
data:
  train: hf://datasets/rajpurkar/squad
  test: hf://datasets/rajpurkar/squad/plain_text/validation-*
tokenize: {max_length: 384, stride: 128}
train: {epochs: 2, batch_size: 12, learning_rate: 3.0e-5}
compute: {pool: kubernetes, devices: 1}
