# The plan of `gkp` folders that were begun without a search. It must never change.
tasks:
  text:
    preset: wikitext2_bytes
    steps: 1800
    structured_lr_scale: 5
    warmup_steps: 50
    weight_decay: 0.01
    data: {length: 64, eval_limit: 1024}
    model: {features: 32, layers: 2, heads: 4, mlp: 64, options.depthwise.max_lag: 63}
  copy: {steps: 800, batch_size: 16, data: {length: 40, eval_examples: 256}, model.mlp: 16}
  adding: {steps: 1200, data: {length: 32, eval_examples: 512}, model: {features: 16, mlp: 16}}
arms:
  # The claims are about the literal rows, which have no sharpness.
  gkp: {model.mixer: gkp, model.options.gkp: &literal {sharpen: false}}
  gkp_attention: {model.mixer: gkp_attention, model.options.gkp_attention: *literal}
  gkp_mixture: {model.mixer: gkp, model.options.gkp: {<<: *literal, mix_rows: true}}
  # A row can be a single spike only at its two ends, and copy needs one at lag 30.
  gkp_lag_30: {model.mixer: gkp, model.options.gkp: {<<: *literal, max_lag: 30}}
  softmax_lags: {model.mixer: softmax_lags}
  depthwise: {model.mixer: depthwise}
  alibi: {model.mixer: alibi}
match: multiply_adds
seeds: 9
learning_rates: [3e-3, 1e-2, 3e-2]
claims:
  - &loss {claim: Lower loss, task: text, arm: gkp, against: softmax_lags, worst: 5.5}
  - {<<: *loss, against: depthwise}
  - {<<: *loss, against: alibi}
  - &bias {<<: *loss, arm: gkp_attention, against: alibi}
  - &copy {<<: *loss, task: copy, worst: 2.3}
  - &adding {<<: *loss, task: adding, worst: 1}
  - &longer {<<: *loss, claim: Better at twice the context, evaluate: [data.length=128, max_lag=127]}
  - {<<: *longer, arm: gkp_attention, against: alibi}
  - &modes {<<: *loss, claim: Fewer turning points, metric: diagnostics.sign_changes, worst: 62}
  # Softmax lags give their new lags no weight, so their loss does not change.
  - &grown
    <<: *loss
    claim: Stable when max_lag doubles
    metric: change.test.loss
    evaluate: [max_lag=127]
    margin: 0.01
  - {<<: *grown, arm: gkp_attention}
descriptive:
  - {<<: *loss, arm: gkp_mixture}
  - {<<: *bias, against: softmax_lags}
  - {<<: *copy, against: depthwise}
  - {<<: *copy, against: alibi}
  - {<<: *copy, arm: gkp_attention, against: alibi}
  - {<<: *copy, arm: gkp_lag_30}
  - {<<: *adding, against: depthwise}
  - {<<: *adding, against: alibi}
  - {<<: *adding, arm: gkp_attention, against: alibi}
  - {<<: *longer, against: depthwise}
  - {<<: *longer, against: alibi}
  - &adding_longer {<<: *longer, task: adding, evaluate: [data.length=64, max_lag=63], worst: 1}
  - {<<: *adding_longer, arm: gkp_attention, against: alibi}
  - {<<: *modes, against: depthwise}
  - {<<: *modes, arm: gkp_mixture}
