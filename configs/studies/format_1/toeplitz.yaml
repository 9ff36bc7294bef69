# The plan of `toeplitz` folders that were begun without a search. It must never change.
tasks:
  listops: &listops
    steps: 900
    data.eval_examples: 512
    model: {features: 16, heads: 2, mlp: 16}
  listops_two_way: {<<: *listops, preset: listops, model.causal: false}
  copy_512: &copy
    preset: copy
    steps: 600
    batch_size: 4
    structured_lr_scale: 2
    data: {length: 512, eval_examples: 32}
    model: {features: 16, heads: 2, mlp: 16}
  cost_4096:
    <<: *copy
    match: none
    steps: 4
    batch_size: 1
    data: {length: 4096, eval_examples: 1}
arms:
  # The claims are about the literal layer: real, and with a gain that only a penalty limits.
  k32:
    model.mixer: toeplitz
    model.options.toeplitz:
      &k32 {modes: 32, power: 1, penalty_kind: null, normalize: false, complex_modes: false}
  k16: {model.mixer: toeplitz, model.options.toeplitz: {<<: *k32, modes: 16}}
  k64: {model.mixer: toeplitz, model.options.toeplitz: {<<: *k32, modes: 64}}
  k128: {model.mixer: toeplitz, model.options.toeplitz: {<<: *k32, modes: 128}}
  k32_q: {model.mixer: toeplitz, model.options.toeplitz: {<<: *k32, penalty_kind: budget}}
  k32_r:
    model.mixer: toeplitz
    model.options.toeplitz: &r {<<: *k32, penalty_kind: residual, penalty_weight: 0.1}
  k32_slq: {model.mixer: toeplitz, model.options.toeplitz: {<<: *r, penalty_method: slq}}
  k128_r: {model.mixer: toeplitz, model.options.toeplitz: {<<: *r, modes: 128}}
  # Without the 1/k decay, far modes learn as fast as near ones.
  k64_flat: &flat
    model.mixer: toeplitz
    model.options.toeplitz: {<<: *k32, modes: 64, power: 0}
    structured_lr_scale: 0.3
  k512_flat: {<<: *flat, model.options.toeplitz: {<<: *k32, modes: 512, power: 0}}
  free: {model.mixer: free_toeplitz}
  depthwise: {model.mixer: depthwise}
  attention: {model.mixer: attention}
match: parameters
seeds: 9
learning_rates: [3e-3, 1e-2, 3e-2]
claims:
  - &loss {claim: Lower loss, task: listops, arm: k32, against: attention, worst: 2.4}
  - {<<: *loss, against: depthwise}
  - {<<: *loss, against: free}
  - &two_way {<<: *loss, task: listops_two_way, against: free}
  - &copy_loss {<<: *loss, task: copy_512, against: free, worst: 0.1}
  - &spikes {<<: *loss, claim: Fewer gradient spikes, metric: gradient_spikes, worst: 100}
  - &gain
    <<: *two_way
    claim: Larger minimum eigenvalue
    metric: diagnostics.smallest_gain
    better: higher
    worst: 0
  - &cost {<<: *loss, claim: Less memory, task: cost_4096, metric: peak_memory_bytes, worst: 1e11}
  - &volume
    <<: *loss
    claim: The penalty lowers log-volume
    arm: k32_q
    against: k32
    metric: diagnostics.log_volume
    worst: 1000
  - {<<: *volume, arm: k32_r}
  - {<<: *volume, arm: k128_r, against: k128}
descriptive:
  - {<<: *loss, arm: k16, against: k32}
  - {<<: *loss, arm: k64, against: k32}
  - {<<: *loss, arm: k32_q, against: k32}
  - {<<: *loss, arm: k32_r, against: k32}
  - {<<: *loss, arm: k32_slq, against: k32}
  - {<<: *loss, arm: k128_r, against: k128}
  - {<<: *two_way, against: attention}
  - {<<: *copy_loss, against: attention}
  - {<<: *copy_loss, against: depthwise}
  - {<<: *copy_loss, arm: k64_flat}
  - {<<: *copy_loss, arm: k512_flat}
  - {<<: *spikes, against: free}
  - {<<: *spikes, against: depthwise}
  - {<<: *spikes, task: copy_512, against: free}
  - {<<: *gain, claim: Better conditioned, metric: diagnostics.gain_ratio}
  - {<<: *volume, arm: k32_slq}
  - &residual
    <<: *volume
    claim: Higher R
    arm: k32_r
    metric: diagnostics.residual
    better: higher
    worst: -1000
  - {<<: *residual, arm: k128_r, against: k128}
  - {<<: *cost, against: free}
  - {<<: *cost, claim: Less time, metric: train_seconds, worst: 1000}
  - &growth
    <<: *loss
    claim: Smaller activation growth
    against: free
    metric: largest_activation_growth
    worst: 1e12
  - {<<: *growth, arm: k32_q, against: k32}
