# The sentiment of an IMDb review, from its first bytes.
task: lra_text
steps: 1000
batch_size: 32
lr: 1e-2
data: {length: 256}
model:
  features: 32
  layers: 2
  heads: 4
  mlp: 0
  options:
    gkp: {max_lag: 8}
    toeplitz: {modes: 8, max_lag: 32}
