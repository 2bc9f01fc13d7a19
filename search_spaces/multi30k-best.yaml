# The best single-pass recipe that we have found for Multi30k De→En within an hour on two cores.
# docs/objectives.md has the searches that chose it.
#
#   curriculum-search train multi30k-best --out model

data:
  source: de
  target: en
  train: multi30k/train
  valid: multi30k/val
  test: multi30k/test_2016_flickr

model: {dropout: 0.1}
training: {learning_rate: 0.003, warmup_steps: 500, cooldown: 0.3}

teacher:  # the reference recipe's
  model: {dropout: 0.0}
  training: {warmup_steps: 200, cooldown: 0.15}

curriculum:
  start_from_teacher: true
  sat_steps: 0
  total_steps: 14000
  objective: ctc_glancing
  upsample: 1.5
  glance_start: 0.8

decoding: {npd: 1, dedup: false, average: 1}
