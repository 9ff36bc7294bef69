# For accelerators: six layers.
task: wikitext2_bytes
steps: 20000
batch_size: 32
lr: 2e-3
warmup_steps: 500
checkpoint_every: 2000
data: {length: 1024}
model:
  dtype: bfloat16
  features: 256
  layers: 6
  heads: 8
  mlp: 1024
  dropout: 0.1
