# From the repository's root: torchlin probe --config examples/probe_images.yaml
backbone:
  class_path: transformers.AutoModel.from_pretrained
  init_args: {pretrained_model_name_or_path: facebook/dinov2-small}
data:
  class_path: examples.probe_images.Digits
model:
  loss: logistic
  alpha: cv
probe:
  layers: [encoder.layer.2, output]
