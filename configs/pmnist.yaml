# MNIST digits, with the pixels in one fixed random order.
task: pmnist
steps: 1200
batch_size: 8
lr: 1e-2
data: {length: 784}
model:
  features: 32
  layers: 2
  heads: 8
  mlp: 0
  options:
    gkp: {max_lag: 140}
    bidiagonal: {num_lower: 4, gates: position, implicit: true}
    toeplitz: {modes: 128, eps: 30, max_lag: 180, penalty_weight: 0}
