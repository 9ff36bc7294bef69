# Recover a smooth signal from a noisy copy in which half the positions are masked.
task: reconstruct
steps: 400
batch_size: 16
lr: 1e-2
data: {length: 256, eval_examples: 256}
model: {features: 32, layers: 2, heads: 4, mlp: 32, causal: false}
