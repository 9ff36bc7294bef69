# For accelerators: expressions of 500 to 2000 tokens, as in the Long Range Arena.
task: listops
steps: 50000
batch_size: 32
lr: 2e-3
warmup_steps: 500
checkpoint_every: 2000
data: {length: 2000}
model:
  dtype: bfloat16
  features: 256
  layers: 4
  heads: 8
  mlp: 512
  causal: false
  options:
    bidiagonal: {gates: input, implicit: true}
