# The value of a nested expression of 32 to 128 tokens. listops_full has the usual lengths.
task: listops
steps: 1000
batch_size: 16
lr: 1e-2
structured_lr_scale: 2
data: {length: 128, train_examples: 16000}
model:
  features: 32
  layers: 2
  heads: 4
  mlp: 32
  options:
    bidiagonal: {implicit: true}
