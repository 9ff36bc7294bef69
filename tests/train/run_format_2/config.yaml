task: reconstruct
seed: 0
steps: 3
batch_size: 2
accumulate: 1
shard_parameters: false
lr: 0.01
structured_lr_scale: 5.0
warmup_steps: 50
weight_decay: 0.01
clip_norm: 1.0
checkpoint_every: 500
data:
  length: 8
  dir: null
  file: null
  cache: ~/.cache/structured_mixers
  train_examples: 96000
  eval_examples: 2
  eval_limit: null
  masked: 0.5
  noise: 0.2
model:
  mixer: toeplitz
  features: 2
  layers: 1
  heads: 1
  mlp: 0
  causal: false
  dropout: 0.0
  dtype: float32
  options:
    toeplitz:
      modes: 32
      normalize: true
      power: 1.0
      eps: 0.0
      complex_modes: false
      penalty_kind: budget
      penalty_weight: 0.0001
      penalty_threshold: 0.0
      penalty_method: auto
      method: auto
      param_dtype: float32
      precision: null
