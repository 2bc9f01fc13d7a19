# A search space, sized by rules of thumb for this corpus and this hardware. Edit any of it.
# `curriculum-search plan FILE --measure` estimates its hours, and `run FILE` searches it.
# A range is {{choice: [...]}} or {{min, max}}, with an optional `step` or `log: true`.

data:  # paths are relative to this file; with no `valid`, some of `train` is held out
  source:
  target:
  train:
  valid:
  test:
  columns:
  vocab_size: {vocab_size}  # one SentencePiece vocabulary for both languages
  bleu_tokenizer: {bleu_tokenizer}  # `none` is for text that is already tokenised

model:  # the teacher's too
  d_model: {d_model}
  d_hidden: {d_hidden}
  layers: {layers}  # in each of the encoder and the decoder
  heads: {heads}
  dropout: {dropout}  # raise it if training passes over the corpus many times

training:
  batch_tokens: {batch_tokens}
  learning_rate: {learning_rate}
  warmup_steps: {warmup_steps}

teacher:  # trained once; it writes the students' targets
  steps: {teacher_steps}

curriculum:  # one token at a time (AT), then k at a time (SAT), then all at once (NAT)
  total_steps: {steps}  # NAT gets what AT and SAT leave
  at_steps: {{min: {eighths[1]}, max: {eighths[3]}, step: {eighths[1]}}}
  sat_steps: {{min: {eighths[1]}, max: {eighths[4]}, step: {eighths[1]}}}
  ks: {{choice: [[2, 4, 8, 16], [2, 4, 8], [4, 16]]}}
  window: {{min: 1, max: 4}}  # how many values of k are trained together
  pacing: {{choice: [linear, logarithmic, exponential]}}

decoding:
  npd: 9  # lengths to try, for the teacher to choose from; 1 is a single pass

search:
  trials: {trials}  # besides three baselines, and the best few again on fresh seeds
