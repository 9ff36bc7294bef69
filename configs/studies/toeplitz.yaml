# The Toeplitz claims at a size for a CPU. docs/results.md has the verdicts.
tasks:
  # Models this small beat the table of the first two tokens only on short expressions.
  listops: &listops
    steps: 1000
    batch_size: 32
    data: {length: 32, train_examples: 32000, eval_examples: 1024}
    model: &small {features: 16, heads: 2, mlp: 16}
  listops_two_way: {<<: *listops, preset: listops, model.causal: false}
  copy_512: &copy
    preset: copy
    steps: 600
    batch_size: 4
    data: {length: 512, eval_examples: 32}
    model: *small
  cost_4096:
    <<: *copy
    match: none
    steps: 2
    batch_size: 1
    data: {length: 4096, eval_examples: 1}
arms:
  # The claims are about the literal layer: real, and with a gain that only a penalty limits.
  k16: &toeplitz
    model.mixer: toeplitz
    model.options.toeplitz:
      &k16 {modes: 16, power: 1, penalty_kind: null, normalize: false, complex_modes: false}
    tune: &kernel_rate {structured_lr_scale: [0.2, 0.6, 2, 6, 20]}
  k16_q: {<<: *toeplitz, model.options.toeplitz: {<<: *k16, penalty_kind: budget}}
  k16_r:
    <<: *toeplitz
    model.options.toeplitz: &r {<<: *k16, penalty_kind: residual, penalty_weight: 0.1}
  k32: {<<: *toeplitz, model.options.toeplitz: {<<: *k16, modes: 32}}
  k32_r: {<<: *toeplitz, model.options.toeplitz: {<<: *r, modes: 32}}
  free: {model.mixer: free_toeplitz, tune: *kernel_rate}
  depthwise: {model.mixer: depthwise, tune: *kernel_rate}
  attention: {model.mixer: attention}
match: parameters
seeds: 9
trials: 6
learning_rates: [1e-2, 2e-2, 4e-2]
claims:
  - &loss {claim: Lower loss, task: listops, arm: k16, against: attention, worst: 2.4}
  - {<<: *loss, against: depthwise}
  - {<<: *loss, against: free}
  - &two_way {<<: *loss, task: listops_two_way, against: free}
  - {<<: *loss, task: copy_512, arm: k32, against: free, worst: 0.1}
  - {<<: *loss, claim: Fewer gradient spikes, metric: gradient_spikes, worst: 100}
  - {<<: *two_way, claim: Larger minimum eigenvalue, metric: diagnostics.smallest_gain, worst: 0}
  - {<<: *loss, claim: Less memory, task: cost_4096, metric: peak_memory_bytes, worst: 1e11}
  - &volume
    <<: *loss
    claim: The penalty lowers log-volume
    arm: k16_q
    against: k16
    metric: diagnostics.log_volume
    worst: 1000
  - {<<: *volume, arm: k16_r}
  # As many modes as positions, where R is not zero.
  - {<<: *volume, arm: k32_r, against: k32}
descriptive:
  - {<<: *loss, arm: k32, against: k16}
  - {<<: *loss, arm: k16_q, against: k16}
  - {<<: *volume, claim: Higher R, arm: k16_r, metric: diagnostics.residual, better: higher, worst: -1000}
  - &growth
    <<: *loss
    claim: Smaller activation growth
    against: free
    metric: largest_activation_growth
    worst: 1e12
  - {<<: *growth, arm: k16_q, against: k16}
