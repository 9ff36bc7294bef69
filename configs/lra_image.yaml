# CIFAR-10 in grey, one pixel at a time. The pixel above is 32 lags back.
task: lra_image
steps: 3000
batch_size: 16
lr: 1e-2
data: {length: 1024}
model:
  features: 32
  layers: 4
  heads: 4
  mlp: 0
  options:
    gkp: {max_lag: 34}
