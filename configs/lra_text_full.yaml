# For accelerators.
task: lra_text
steps: 20000
batch_size: 32
lr: 2e-3
warmup_steps: 500
checkpoint_every: 2000
data: {length: 4096}
model:
  dtype: bfloat16
  features: 256
  layers: 4
  heads: 8
  mlp: 512
  causal: false
  dropout: 0.1
  options:
    bidiagonal: {gates: input, implicit: true}
