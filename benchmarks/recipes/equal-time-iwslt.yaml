# A one-pass student whose teacher trains for about as long as it does. See docs/objectives.md.

version: 1

data:
  source: de
  target: en
  train: iwslt14-de-en/train-part
  valid: iwslt14-de-en/valid
  test: iwslt14-de-en/test
  bleu_tokenizer: none

model: {dropout: 0.0}
teacher: {steps: 2000}

curriculum:
  start_from_teacher: true
  sat_steps: 0
  total_steps: 900
  objective: ctc_glancing
  upsample: 1.5

decoding: {npd: 1, blank_penalty: 2}
