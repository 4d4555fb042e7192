# The settings of the run in this folder, as singa resolved them.
version: 1
model:
  name: mlp
  arguments:
    hidden: []
data:
  images:
    folder: /tmp/project/photos
    size: 4
    channels: 3
    mean: null
    std: null
    white: null
    center_crop: 0.875
    random_crop: true
    smallest_crop: 0.35
    flip: true
    threads: 2
    check: true
  validation_split: 0.25
optimization:
  optimizer:
    type: adam
    adam:
      name: Adam
      learning_rate: 0.02
      clipnorm: null
      clipvalue: null
      global_clipnorm: null
      beta_1: 0.9
      beta_2: 0.999
      epsilon: 1.0e-07
      amsgrad: false
  learning_rate:
    type: null
  warmup:
    type: null
  ema: null
epochs: 3
max_steps: 3
batch_size: 4
seed: 0
engine: singa
precision: null
folder: .
checkpoints:
  every: null
  keep: 1
  best: null
  mode: auto
validation:
  every: null
early_stopping: null
logs:
  every: 1
  tensorboard: false
  plot: false
accumulate: 1
metrics: []
written_in: /tmp/project/runs/images
