# The GKP claims at a size for a CPU. docs/results.md has the verdicts.
tasks:
  text:
    preset: wikitext2_bytes
    steps: 1800
    warmup_steps: 50
    weight_decay: 0.01
    data: {length: 64, eval_limit: 1024}
    model: {features: 32, layers: 2, heads: 4, mlp: 64, options.depthwise.max_lag: 63}
  copy: {steps: 800, batch_size: 16, data: {length: 40, eval_examples: 256}, model.mlp: 16}
  adding: {steps: 1200, data: {length: 32, eval_examples: 512}, model: {features: 16, mlp: 16}}
arms:
  # The claims are about the literal rows, which have no sharpness.
  gkp:
    model.mixer: gkp
    model.options.gkp.sharpen: false
    tune: &kernel_rate {structured_lr_scale: [0.5, 1.5, 5, 15, 50]}
  gkp_attention:
    model.mixer: gkp_attention
    model.options.gkp_attention.sharpen: false
    tune: *kernel_rate
  softmax_lags: {model.mixer: softmax_lags, tune: *kernel_rate}
  depthwise: {model.mixer: depthwise, tune: *kernel_rate}
  # The published slopes, 1/4 to 1/256, are too flat for 64 bytes.
  alibi:
    model.mixer: alibi
    model.options.alibi.steepest: 2
    tune.model.options.alibi.flattest: [0.004, 0.06, 0.25, 0.5, 1]
match: parameters
seeds: 9
trials: 7
learning_rates: [1e-2, 2e-2, 4e-2]
claims:
  - &loss {claim: Lower loss, task: text, arm: gkp, against: softmax_lags, worst: 5.5}
  - {<<: *loss, against: depthwise}
  - {<<: *loss, against: alibi}
  - {<<: *loss, arm: gkp_attention, against: alibi}
  - {<<: *loss, task: copy, worst: 2.3}
  - {<<: *loss, task: adding, worst: 1}
  - &longer {<<: *loss, claim: Better at twice the context, evaluate: [data.length=128, max_lag=127]}
  - {<<: *longer, arm: gkp_attention, against: alibi}
  - {<<: *loss, claim: Fewer turning points, metric: diagnostics.sign_changes, worst: 62}
  # Softmax lags give their new lags no weight, so their loss does not change.
  - &grown
    <<: *loss
    claim: Stable when max_lag doubles
    metric: change.test.loss
    evaluate: [max_lag=127]
    margin: 0.01
  - {<<: *grown, arm: gkp_attention}
