tasks:
  reconstruct:
    steps: 4
    batch_size: 2
    checkpoint_every: 2
    data: {length: 8, eval_examples: 2}
    model: {features: 4, layers: 1, heads: 1, mlp: 8}
arms:
  toeplitz: {model.mixer: toeplitz, model.options.toeplitz.modes: 2}
  free: {model.mixer: free_toeplitz}
match: multiply_adds
seeds: 2
learning_rates: [1e-2]
claims:
  - {claim: Lower loss, task: reconstruct, arm: toeplitz, against: free, worst: 9}
