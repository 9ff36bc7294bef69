# CIFAR-10 in grey, one pixel at a time, in rows of 32.
task: lra_image
steps: 8000
batch_size: 8
lr: 1e-2
checkpoint_every: 2000
data: {length: 1024}
model:
  features: 32
  layers: 4
  heads: 8
  mlp: 0
  options:
    gkp: {max_lag: 160}
    bidiagonal: {num_lower: 39, implicit: true}
    toeplitz: {modes: 128, eps: 30, max_lag: 180, penalty_weight: 0}
