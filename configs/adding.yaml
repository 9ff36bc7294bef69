# Add the two marked numbers; always answering 1 has a squared error of 1/6.
task: adding
steps: 2000
batch_size: 32
lr: 1e-2
structured_lr_scale: 2
data:
  length: 64
model:
  features: 32
  layers: 2
  heads: 4
  mlp: 64
  options:
    bidiagonal: {implicit: true}
