# SQuAD v2.0 in float16 with XLA, with the settings of BERT's authors, exported to TensorRT.
model: google-bert/bert-large-uncased
data:
  train: hf://datasets/rajpurkar/squad_v2
  test: hf://datasets/rajpurkar/squad_v2/squad_v2/validation-*
tokenize: {max_length: 384, stride: 128}
train:
  engine: tensorflow
  precision: float16
  compile: true
  epochs: 2
  batch_size: 24
  learning_rate: 3.0e-5
export: {formats: [onnx, tensorrt]}
compute: {pool: kubernetes, export_pool: kubernetes, devices: 1, memory: 32Gi}
