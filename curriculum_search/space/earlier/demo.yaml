# The demo of format 1. A study that was begun with it is resumed with it, so it never changes.

data: demo

model: {d_model: 48, d_hidden: 96, layers: 1, heads: 4, dropout: 0.0}
training: {batch_tokens: 384, learning_rate: 0.01, warmup_steps: 40}

teacher: {steps: 800, beam: 2}

curriculum:
  total_steps: 400
  at_steps: {min: 50, max: 150, step: 100}
  sat_steps: {choice: [100, 200]}
  ks: [2, 4, 8]
  window: {min: 1, max: 2}
  pacing: {choice: [linear, logarithmic, exponential]}

decoding: {npd: 5}

search:
  trials: 6
  confirm_seeds: 2
  early_stopping: false
