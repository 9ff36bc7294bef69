# For accelerators.
task: pmnist
steps: 40000
batch_size: 64
lr: 2e-3
warmup_steps: 500
checkpoint_every: 2000
data: {length: 784}
model:
  dtype: bfloat16
  features: 256
  layers: 4
  heads: 8
  mlp: 512
  dropout: 0.1
  options:
    bidiagonal: {gates: input, implicit: true}
