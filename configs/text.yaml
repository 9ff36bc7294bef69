# Predict the next byte of your own UTF-8 file, as in data.file=book.txt.
task: text
steps: 1000
batch_size: 16
lr: 1e-2
data: {length: 128}
model: {features: 64, layers: 4, heads: 8, mlp: 128}
