# A one-pass student whose teacher trains for about as long as it does. See docs/objectives.md.

version: 1

data:
  source: de
  target: en
  train: multi30k/train
  valid: multi30k/val
  test: multi30k/test_2016_flickr

model: {dropout: 0.1}
training: {learning_rate: 0.003, warmup_steps: 500, cooldown: 0.3}
teacher: {steps: 10000}

curriculum:
  start_from_teacher: true
  sat_steps: 0
  total_steps: 5000
  objective: ctc_glancing
  upsample: 1.5
  glance_start: 0.8

decoding: {npd: 1, dedup: false, blank_penalty: 1}
