# A scale model of the paper's setting: many passes over a small corpus, dropout, cross-entropy, and
# the paper's layers and Adam.

version: 1
data:
  source: de
  target: en
  train: multi30k/train
  valid: multi30k/val
  test: multi30k/test_2016_flickr
  sample_tokens: 24000  # about 2,000 pairs
  vocab_size: 1000

model: {d_model: 64, d_hidden: 128, layers: 1, heads: 4, dropout: 0.1}
training: {batch_tokens: 384, learning_rate: 0.006}
teacher: {steps: 3000}

curriculum:
  total_steps: 3000
  at_share: {min: 0, max: 0.375, step: 0.125}
  sat_share: {min: 0, max: 0.6, step: 0.05}
  ks: {choice: [[2, 4, 8, 16], [2, 4, 8], [4, 16], [2]]}
  window: {min: 1, max: 3}
  pacing: {choice: [linear, logarithmic, exponential]}
  base: {choice: [1.5, 2]}
  rate: {choice: [2, 4, 6]}

decoding: {npd: 1}
search: {confirm_seeds: auto}
