# For accelerators. Toeplitz is also tested at data.length=512 and 4096.
task: adding
steps: 20000
batch_size: 32
lr: 2e-3
warmup_steps: 500
checkpoint_every: 2000
data: {length: 1024}
model:
  dtype: bfloat16
  features: 256
  layers: 4
  heads: 8
  mlp: 512
  options:
    bidiagonal: {gates: input, implicit: true}
