# An attempt to remove the queue's lead on selective copy. docs/results.md has the verdicts.
# The rivals get a short sequence, more steps and twice the layers, and Mamba-2 a larger state than ours.
tasks:
  selective_copy: {steps: 2000, data: {length: 64, eval_examples: 256}, model.mlp: 8}
arms:
  bidiagonal_queue: {model.mixer: bidiagonal_queue, tune.structured_lr_scale: [1.5, 5, 15]}
  mamba2:
    model: {mixer: mamba2, layers: 2, heads: 8, options.mamba2.state_size: 32}
    tune.model.options.mamba2: {lr_scale: [0.1, 0.3, 1], dt_max: [0.02, 0.1, 0.5]}
  attention: {model: {mixer: attention, layers: 2, heads: 4}}
match: parameters
trials: 6
# One seed can solve this task at a rate that fails on the next.
tuning_seeds: 2
learning_rates: [5e-3, 1e-2, 2e-2]
claims:
  - &loss {claim: Lower loss, task: selective_copy, arm: bidiagonal_queue, against: mamba2, worst: 2.8}
  - {<<: *loss, against: attention}
