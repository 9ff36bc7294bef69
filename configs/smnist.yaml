# MNIST digits, one pixel at a time. The pixel above is 28 lags back.
task: smnist
steps: 3000
batch_size: 16
lr: 1e-2
data: {length: 784}
model:
  features: 32
  layers: 4
  heads: 4
  mlp: 0
  options:
    gkp: {max_lag: 30}
