# Teach a pretrained ResNet-18 your own classes. The first run downloads its weights.
#
#   pip install '.[images,hub]'
#   singa train examples/fine_tune.yaml --set data.images.folder=PHOTOS
#   singa predict runs/fine_tune new_photo.jpg
model:
  name: resnet18
  arguments:
    weights: timm/resnet18.a1_in1k
    freeze: true # train only the new head
data:
  images:
    folder: photos # a sub-folder for each class
  validation_split: 0.2
optimization:
  optimizer:
    type: adam
  learning_rate:
    type: cosine
    cosine:
      initial_learning_rate: 1e-2
epochs: 6
batch_size: 16
