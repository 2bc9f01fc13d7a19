# The schedule that won multi30k-k4, with that study's teacher and ten times its steps.

version: 2
data: {source: de, target: en, train: multi30k/train, valid: multi30k/val}
model: {dropout: 0.0}
teacher: {steps: 900, beam: 2}

curriculum:
  start_from_teacher: true
  total_steps: 2000
  stages: [{ks: [1, 2, 4], share: 0.4}, {ks: [4]}]

decoding: {k: 4}
