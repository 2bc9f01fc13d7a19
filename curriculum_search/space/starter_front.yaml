# A search space for the best model within every time limit, sized by rules of thumb for this
# corpus and this hardware. Edit any of it.
# `curriculum-search plan FILE --measure` estimates its hours, and `run FILE` searches it.
# A range is {{choice: [...]}} or {{min, max}}, with an optional `step` or `log: true`.

version: {version}  # of this file's format, which decides the defaults

data:  # paths are relative to this file; with no `valid`, some of `train` is held out
  source:
  target:
  train:
  valid:
  test:
  columns:
  vocab_size: {vocab_size}  # one SentencePiece vocabulary for both languages
  bleu_tokenizer: {bleu_tokenizer}  # `none` is for text that is already tokenised

model:
  choice: {sizes}  # each sets several keys at once
  encoder_layers: {{choice: {encoder_depths}}}
  decoder_layers: {{choice: {decoder_depths}}}
  dropout: {dropout}

training:
  batch_tokens: {batch_tokens}
  learning_rate: {learning_rate}  # Adam's, for the embeddings
  muon_rate: {muon_rate}  # Muon's, for the layers' matrices
  weight_decay: {weight_decay}
  warmup_steps: {warmup_steps}

teacher:  # trained once; it writes the students' targets, and gives them their initial weights
  steps: {teacher_steps}
  model: {{d_model: {d_model}, d_hidden: {d_hidden}, layers: {layers}, heads: {heads}, dropout: {teacher_dropout}}}

curriculum:  # a model that ends at k > 1 may rise through smaller k on the way
  objective: ctc  # the loss at k = N
  bigram_share: 0.2  # the last fifth of it is scored on bigrams
  start_from_teacher: {starts_from_teacher}
  total_steps: {steps}
  at_share: 0
  sat_share: {{choice: [0, 0.1, 0.2, 0.4]}}
  window: {{min: 1, max: 3}}  # how many values of k are trained together

decoding:
  k: {{choice: [1, 2, 4, N]}}  # the tokens decoded at once
  beam: {{choice: [1, 2, 4]}}  # at k = 1
  npd: 1

search:
  trials: {trials}  # the models to train; the front's are trained again on fresh seeds
  int8: true  # time them as `convert --int8` would deploy them
