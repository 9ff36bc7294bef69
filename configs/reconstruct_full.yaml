# For accelerators.
task: reconstruct
steps: 10000
batch_size: 64
lr: 2e-3
warmup_steps: 500
checkpoint_every: 2000
data: {length: 256}
model:
  dtype: bfloat16
  features: 256
  layers: 4
  heads: 8
  mlp: 512
  causal: false
