# The starter of format 1. A study that was begun with it is resumed with it, so it never changes.

data:
  source:
  target:
  train:
  valid:
  test:
  columns:
  vocab_size: {vocab_size}
  bleu_tokenizer: {bleu_tokenizer}

model:
  d_model: {d_model}
  d_hidden: {d_hidden}
  layers: {layers}
  heads: {heads}
  dropout: {dropout}

training:
  batch_tokens: {batch_tokens}
  learning_rate: {learning_rate}
  warmup_steps: {warmup_steps}

teacher:
  steps: {earlier_teacher_steps}

curriculum:
  total_steps: {steps}
  at_steps: {{min: {eighths[1]}, max: {eighths[3]}, step: {eighths[1]}}}
  sat_steps: {{min: {eighths[1]}, max: {eighths[4]}, step: {eighths[1]}}}
  ks: {{choice: [[2, 4, 8, 16], [2, 4, 8], [4, 16]]}}
  window: {{min: 1, max: 4}}
  pacing: {{choice: [linear, logarithmic, exponential]}}

decoding:
  npd: 9

search:
  trials: {earlier_trials}
