version: 1
model:
  name: resnet18
  arguments:
    weights: timm/resnet18.a1_in1k
    freeze: true
data:
  images:
    folder: photos
    size: 224
    channels: 3
    mean: null
    std: null
    center_crop: 0.875
    random_crop: true
    smallest_crop: 0.35
    flip: true
    threads: 2
    check: true
  validation_split: 0.2
optimization:
  optimizer:
    type: adam
    adam:
      name: Adam
      learning_rate: 0.001
      clipnorm: null
      clipvalue: null
      global_clipnorm: null
      beta_1: 0.9
      beta_2: 0.999
      epsilon: 1.0e-07
      amsgrad: false
  learning_rate:
    type: cosine
    cosine:
      name: CosineDecay
      initial_learning_rate: 0.01
      decay_steps: 54
      offset: 0
      alpha: 0.0
  warmup:
    type: null
  ema: null
epochs: 6
max_steps: null
batch_size: 16
seed: 0
engine: null
folder: runs/fine_tune
checkpoints:
  every: null
  keep: 3
  best: null
validation:
  every: null
early_stopping: null
logs:
  every: 1
  tensorboard: false
  plot: true
