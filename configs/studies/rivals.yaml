# The best form of each family against Hyena, S4D and Mamba-2. docs/results.md has the verdicts.
# A task gives each mixer a start that suits its length, and each arm then tunes how fast it learns.
tasks:
  copy:
    data: {length: 128, eval_examples: 256}
    model.mlp: 8
    model.options.s4d: {start: even, dt_min: 0.004, dt_max: 0.04}
  selective_copy: {data: {length: 128, eval_examples: 256}, model.mlp: 8}
  pmnist: {steps: 700, data.eval_limit: 1024, model.mlp: 8}
  text:
    preset: wikitext2_bytes
    steps: 500
    data.eval_limit: 512
    model.layers: 2
    model.options.hyena: {reach_min: 0.03, reach_max: 0.5, normalize: true}
  associative_recall: {steps: 1600, data: {length: 32, eval_examples: 256}, model.mlp: 8}
arms:
  gkp: {model.mixer: gkp, tune.structured_lr_scale: [3, 10, 30]}
  toeplitz_arma: {model.mixer: toeplitz_arma, tune.structured_lr_scale: [2, 5, 12]}
  bidiagonal_queue: {model.mixer: bidiagonal_queue, tune.structured_lr_scale: [3, 10, 30]}
  hyena: {model.mixer: hyena, tune.model.options.hyena.lr_scale: [0.005, 0.02, 0.08]}
  s4d: {model.mixer: s4d, tune.model.options.s4d.lr_scale: [0.03, 0.1, 0.3]}
  mamba2: {model.mixer: mamba2, tune.model.options.mamba2.lr_scale: [0.15, 0.5, 1.5]}
  attention: {model.mixer: attention}
match: parameters
trials: 5
learning_rates: [5e-3, 1e-2, 2e-2]
claims:
  - &copy {claim: Lower loss, task: copy, arm: gkp, against: hyena, worst: 2.3}
  - {<<: *copy, against: s4d}
  - &queue {claim: Lower loss, task: selective_copy, arm: bidiagonal_queue, against: mamba2, worst: 2.8}
  - {<<: *copy, task: pmnist, arm: toeplitz_arma, against: s4d}
  - &text {<<: *queue, task: text, worst: 5.5}
  - {<<: *text, against: hyena}
descriptive:
  - {<<: *text, against: attention}
  - {<<: *text, task: associative_recall}
