task: copy
seed: 0
steps: 30
batch_size: 4
accumulate: 1
shard_parameters: false
lr: 0.01
structured_lr_scale: 10.0
warmup_steps: 20
weight_decay: 0.01
clip_norm: 1.0
checkpoint_every: 500
data:
  length: 30
  dir: null
  file: null
  cache: ~/.cache/structured_mixers
  eval_examples: 8
  masked: 0.5
  noise: 0.2
model:
  mixer: gkp,toeplitz,bidiagonal
  features: 4
  layers: 3
  heads: 2
  mlp: 4
  causal: true
  dropout: 0.1
  dtype: float32
  options:
    toeplitz:
      modes: 4
      power: 0.5
    bidiagonal:
      num_lower: 2
