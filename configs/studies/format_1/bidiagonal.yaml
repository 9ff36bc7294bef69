# The plan of `bidiagonal` folders that were begun without a search. It must never change.
tasks:
  smnist: &smnist
    steps: 1200
    batch_size: 4
    structured_lr_scale: 2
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
  # Four layers of 64 factors just reach the lag of 246 that copy needs.
  copy_256:
    preset: copy
    match: none
    steps: 400
    batch_size: 4
    structured_lr_scale: 2
    data: {length: 256, eval_examples: 32}
    model: {<<: *small, layers: 4}
    model.options: {bidiagonal.num_lower: 64, banded.num_lower: 64}
  cost_784: {<<: *smnist, preset: smnist, match: none, steps: 4, data.eval_limit: 4}
arms:
  layer: {model.mixer: bidiagonal}
  input_gates: {model.mixer: bidiagonal, model.options.bidiagonal.gates: input}
  # The claims are about recurrences that run forwards, on the two-way task too.
  ssm:
    model.mixer: bidiagonal_ssm
    model.options.bidiagonal_ssm: &forwards {state_size: 8, causal: true}
  banded: {model.mixer: banded}
  dense: {model.mixer: dense}
  banded_ssm: {model.mixer: banded_ssm, model.options.banded_ssm: *forwards}
  dense_ssm: {model.mixer: dense_ssm, model.options.dense_ssm: *forwards}
  diagonal_ssm: {model.mixer: diagonal_ssm, model.options.diagonal_ssm: *forwards}
match: parameters
seeds: 9
# The free transitions need the smallest rate to stay finite.
learning_rates: [1e-3, 3e-3, 1e-2, 3e-2]
claims:
  - &growth
    claim: Smaller activation growth over 784 steps
    task: smnist
    arm: ssm
    against: dense_ssm
    metric: largest_activation_growth
    worst: 1000
  - &gradient {<<: *growth, claim: Smaller largest gradient, metric: largest_gradient_norm}
  - &longer
    claim: No blow-up at 16 times the training length
    task: reconstruct
    arm: ssm
    against: banded_ssm
    evaluate: [data.length=4096]
    worst: 1
  - &memory
    claim: Less memory
    task: cost_784
    arm: layer
    against: dense
    metric: peak_memory_bytes
    worst: 1e11
  - &accuracy
    claim: As accurate
    task: smnist
    arm: layer
    against: banded
    metric: test.accuracy
    better: higher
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
  - &copy {claim: Lower loss, task: copy_256, arm: layer, against: banded, worst: 0.2}
descriptive:
  - {<<: *growth, against: banded_ssm}
  - {<<: *growth, against: diagonal_ssm}
  - {<<: *gradient, against: banded_ssm}
  - {<<: *gradient, against: diagonal_ssm}
  - {<<: *gradient, arm: layer, against: banded}
  - {<<: *longer, against: diagonal_ssm}
  - {<<: *longer, claim: Lower loss, evaluate: []}
  - {<<: *longer, claim: Smaller rise in loss, metric: change.test.loss}
  - {<<: *accuracy, arm: ssm, against: banded_ssm}
  - {<<: *descent, arm: input_gates}
  - {<<: *descent, arm: ssm, against: banded_ssm}
  - {<<: *copy, against: dense}
