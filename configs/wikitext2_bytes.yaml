# Predict the next byte of WikiText-2. Set data.dir to use your own copy of its three files.
task: wikitext2_bytes
steps: 1000
batch_size: 16
lr: 1e-2
data:
  length: 128
model:
  features: 64
  layers: 4
  heads: 8
  mlp: 128
