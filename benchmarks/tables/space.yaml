# The wide space that record_table.py samples: the curriculum, together with the objective and the
# training settings. The model is small, so that a table of it takes about a core-hour.

version: 1  # in which the tables were recorded

data:  # record_table.py sets the two languages
  source: de
  target: en
  train: multi30k/train
  valid: multi30k/val
  vocab_size: 1000

model:
  d_model: 64
  d_hidden: 128
  layers: 1
  heads: 4
  dropout: {choice: [0.0, 0.05, 0.1, 0.2]}

training:
  batch_tokens: 384
  learning_rate: {min: 0.001, max: 0.03, log: true}
  warmup_steps: {choice: [150, 50, 300]}
  cooldown: {choice: [0.15, 0.3, 0.6]}

teacher:
  steps: 3000
  model: {dropout: 0.0}
  training: {learning_rate: 0.006, batch_tokens: 1024}

curriculum:
  total_steps: 1000
  start_from_teacher: {choice: [false, true]}
  objective: {choice: [cross_entropy, refinement, glancing, ctc, ctc_glancing]}
  upsample: {choice: [2.0, 1.5]}
  glance_start: {choice: [0.5, 0.8]}
  at_steps: {min: 0, max: 375, step: 125}
  sat_steps: {choice: [0, 125, 375]}
  ks: {choice: [[2, 4, 8, 16], [2, 4, 8], [4, 16]]}
  window: {min: 1, max: 3}
  pacing: {choice: [linear, logarithmic, exponential]}

decoding: {npd: 1, dedup: true}
