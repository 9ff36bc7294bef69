# A study that ends in minutes on a CPU. Copy it to start your own; docs/studies.md explains it.
tasks:
  copy: {steps: 300, data.eval_examples: 256, model.mlp: 16}
arms:
  toeplitz: {model.mixer: toeplitz}
  free_toeplitz: {model.mixer: free_toeplitz}
  gkp: {model.mixer: gkp}
  softmax_lags: {model.mixer: softmax_lags}
match: parameters
learning_rates: [3e-3, 1e-2, 3e-2]
claims:
  - claim: GKP rows reach a lower loss than softmax lags
    task: copy
    arm: gkp
    against: softmax_lags
    worst: 2.3
  - claim: The log-spectrum is as good as a free Toeplitz kernel
    task: copy
    arm: toeplitz
    against: free_toeplitz
    margin: 0.01
    worst: 2.3
descriptive:
  - claim: GKP rows have fewer turning points
    task: copy
    arm: gkp
    against: softmax_lags
    metric: diagnostics.sign_changes
    worst: 30
