# A search space, sized by rules of thumb for this corpus and this hardware. Edit any of it.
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

model:  # the teacher's too
  d_model: {d_model}
  d_hidden: {d_hidden}
  layers: {layers}  # in each of the encoder and the decoder
  heads: {heads}
  dropout: {{choice: {dropouts}}}  # it pays once training passes over the corpus many times

training:
  batch_tokens: {batch_tokens}
  learning_rate: {{choice: {learning_rates}}}  # Adam's, for the embeddings
  muon_rate: {{choice: {muon_rates}}}  # Muon's, for the layers' matrices
  weight_decay: {weight_decay}
  warmup_steps: {warmup_steps}

teacher:  # trained once; it writes the students' targets
  steps: {teacher_steps}
  model: {{dropout: {teacher_dropout}}}
  training: {{learning_rate: {learning_rate}, muon_rate: {muon_rate}}}

curriculum:  # one token at a time (AT), then k at a time (SAT), then all at once (NAT)
  objective: {{choice: [ctc_glancing, ctc, glancing, cross_entropy]}}  # the loss of the NAT phase
  bigram_share: 0.2  # under CTC, the last fifth of it is scored on bigrams
  start_from_teacher: {{choice: {starts}}}
  total_steps: {steps}  # NAT gets what AT and SAT leave
  at_share: {{choice: [0, 0.125]}}
  sat_share: {{min: 0, max: 0.4, step: 0.05}}
  ks: {{choice: [[2, 4, 8, 16], [2, 4, 8], [4, 16]]}}
  window: {{min: 1, max: 3}}  # how many values of k are trained together
  pacing: {{choice: [linear, logarithmic, exponential]}}
  base: {{choice: [1.5, 2]}}  # the pacing's two constants
  rate: {{choice: [2, 4, 6]}}

decoding:
  npd: 1  # a single pass; with 9, the teacher chooses among 9 candidates

search:
  trials: {trials}  # besides the baselines, and the best few again on fresh seeds
  scales: [0.1, 0.3, 1]  # short runs choose the settings, and then schedules get full length
