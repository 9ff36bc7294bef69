# The value of a nested expression of 128 to 512 tokens. listops_full has the usual lengths.
task: listops
steps: 600
batch_size: 16
lr: 1e-2
data: {length: 512}
model:
  features: 32
  layers: 2
  heads: 4
  mlp: 32
  options:
    gkp: {max_lag: 64}
