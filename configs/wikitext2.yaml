# Predict the next word of WikiText-2. Set data.dir to use your own copy of its three files.
task: wikitext2
steps: 400
batch_size: 4
lr: 1e-2
data: {length: 128}
model: {features: 32, layers: 2, heads: 4, mlp: 64}
