# The language of benchmarks/harmony.py at k = 4, with the default layers and Muon, and no teacher.

version: 2
data: {source: xx, target: yy, train: harmony/train.tsv, valid: harmony/valid.tsv, vocab_size: 340}
model: {d_model: 48, d_hidden: 96, layers: 1, heads: 4, dropout: 0.0}
training: {batch_tokens: 384, warmup_steps: 20, distillation: false}

curriculum:
  total_steps: 240
  at_share: {choice: [0, 0.125, 0.25]}
  sat_share: {min: 0, max: 0.625, step: 0.125}
  ks: {choice: [[2], [3], [2, 3]]}
  window: {min: 1, max: 3}
  pacing: {choice: [linear, logarithmic, exponential]}
  base: {choice: [1.5, 2]}
  rate: {choice: [2, 4, 6]}

decoding: {k: 4, dedup: false}
