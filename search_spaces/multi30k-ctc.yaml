# CTC with glancing on Multi30k De→En, from the teacher's weights and scored in a single pass.
#
#   curriculum-search run multi30k-ctc

data:
  source: de
  target: en
  train: multi30k/train
  valid: multi30k/val
  test: multi30k/test_2016_flickr

model: {dropout: 0.0}
teacher: {steps: 1500}
training:
  learning_rate: {choice: [0.01, 0.005]}  # a range, so the teacher keeps the default

curriculum:
  start_from_teacher: true  # in place of an AT phase
  sat_steps: 0
  total_steps: 800
  objective: ctc_glancing  # may be a choice too; each objective's keys are sampled only with it
  upsample: {choice: [2.0, 1.5]}
  glance_start: {choice: [0.5, 0.8]}

decoding: {npd: 1, dedup: false}

search: {sampler: grid, trials: 8, early_stopping: false, baselines: false, confirm_seeds: 0}
