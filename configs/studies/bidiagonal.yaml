# The bidiagonal claims at a size for a CPU. docs/results.md has the verdicts.
tasks:
  smnist: &smnist
    steps: 1200
    batch_size: 4
    data.eval_limit: 600
    model: &small {features: 16, layers: 2, heads: 4, mlp: 16}
    model.options:
      bidiagonal: {num_lower: 32, implicit: false}
      banded.num_lower: 32
  reconstruct:
    match: multiply_adds
    steps: 500
    batch_size: 8
    data.eval_examples: 32
    model: *small
  # Four layers of 16 factors reach twice the lag of 30 that copy needs at this length.
  copy:
    steps: 800
    batch_size: 8
    data: {length: 40, eval_examples: 256}
    model: {<<: *small, layers: 4}
    model.options: {bidiagonal.num_lower: 16, banded.num_lower: 16}
  cost_784: {<<: *smnist, preset: smnist, match: none, steps: 2, data.eval_limit: 4}
arms:
  layer: &layer
    model.mixer: bidiagonal
    tune: &kernel_rate {structured_lr_scale: [0.2, 0.6, 2, 6, 20]}
  input_gates: {<<: *layer, model.options.bidiagonal.gates: input}
  # The claims are about recurrences that run forwards, on the two-way task too.
  ssm:
    model.mixer: bidiagonal_ssm
    model.options.bidiagonal_ssm: &forwards {state_size: 8, causal: true}
    tune: *kernel_rate
  banded: {model.mixer: banded, tune: *kernel_rate}
  dense: {model.mixer: dense}
  diagonal_ssm: {model.mixer: diagonal_ssm, model.options.diagonal_ssm: *forwards, tune: *kernel_rate}
  # A free transition needs a far smaller rate than the other weights to stay finite.
  banded_ssm:
    model.mixer: banded_ssm
    model.options.banded_ssm: *forwards
    tune: &cautious {structured_lr_scale: [0.001, 0.004, 0.02, 0.1, 0.5]}
  dense_ssm: {model.mixer: dense_ssm, model.options.dense_ssm: *forwards, tune: *cautious}
match: parameters
seeds: 9
trials: 6
learning_rates: [7e-3, 1.4e-2, 2.8e-2]
claims:
  - &growth
    claim: Smaller activation growth over 784 steps
    task: smnist
    arm: ssm
    against: dense_ssm
    metric: largest_activation_growth
    worst: 1e6
  - {<<: *growth, claim: Smaller largest gradient, metric: largest_gradient_norm}
  - &longer
    claim: Lower loss at 16 times the training length
    task: reconstruct
    arm: ssm
    against: banded_ssm
    evaluate: [data.length=4096]
    worst: 1
  - {claim: Less memory, task: cost_784, arm: layer, against: dense, metric: peak_memory_bytes, worst: 1e11}
  - &accuracy
    claim: As accurate
    task: smnist
    arm: layer
    against: banded
    metric: test.accuracy
    margin: 0.02
    worst: 0.1
  - {<<: *accuracy, arm: input_gates}
  - {<<: *accuracy, arm: ssm, against: dense_ssm}
  - {<<: *accuracy, arm: ssm, against: diagonal_ssm}
  - &descent
    claim: Faster descent
    task: reconstruct
    arm: layer
    against: banded
    metric: mean_train_loss
    worst: 1
  - {<<: *descent, arm: ssm, against: diagonal_ssm}
  - {claim: Lower loss, task: copy, arm: layer, against: banded, worst: 2.3}
descriptive:
  - {<<: *growth, against: diagonal_ssm}
  - {<<: *longer, claim: Smaller rise in loss, metric: change.test.loss}
