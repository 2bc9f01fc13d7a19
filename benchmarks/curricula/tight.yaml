# CTC from the teacher's weights, in few steps.

data:
  source: de
  target: en
  train: multi30k/train
  valid: multi30k/val
  test: multi30k/test_2016_flickr

model: {dropout: 0.0}
teacher: {steps: 900, beam: 2}

curriculum:
  start_from_teacher: true
  objective: ctc
  total_steps: 150
  sat_share: {min: 0, max: 0.6, step: 0.05}
  ks: {choice: [[2, 4, 8, 16], [2, 4, 8], [4, 16], [2]]}
  window: {min: 1, max: 3}
  pacing: {choice: [linear, logarithmic, exponential]}
  base: {choice: [1.5, 2]}
  rate: {choice: [2, 4, 6]}

decoding: {npd: 1}
