# CTC from the teacher's weights on the toy language, with the paper's layers and Adam.

version: 1
data: demo
model: {d_model: 48, d_hidden: 96, layers: 1, heads: 4, dropout: 0.0}
training: {batch_tokens: 384, learning_rate: 0.01, warmup_steps: 40}
teacher: {steps: 800, beam: 2}

curriculum:
  objective: ctc
  start_from_teacher: true
  total_steps: 240
  at_share: {choice: [0, 0.125, 0.25]}
  sat_share: {min: 0, max: 0.625, step: 0.125}
  ks: {choice: [[2, 4, 8, 16], [2, 4, 8], [4, 16], [2], [8]]}
  window: {min: 1, max: 3}
  pacing: {choice: [linear, logarithmic, exponential]}
  base: {choice: [1.5, 2]}
  rate: {choice: [2, 4, 6]}

decoding: {npd: 1}
