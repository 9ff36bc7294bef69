# MNIST digits, one pixel at a time. Each mixer needs to reach back several rows of 28.
task: smnist
steps: 8000
batch_size: 8
lr: 1e-2
checkpoint_every: 2000
data: {length: 784}
model:
  features: 32
  layers: 4
  heads: 8
  mlp: 0
  options:
    gkp: {max_lag: 140}
    bidiagonal: {num_lower: 39, implicit: true}
    toeplitz: {modes: 128, eps: 30, max_lag: 180, penalty_weight: 0}
