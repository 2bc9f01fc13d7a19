# The baseline that a parallel model has to beat (Kasai et al. 2021; Helcl, Haddow and Birch 2022):
# an autoregressive student with a one-layer decoder. It has the teacher of multi30k-wide, and about
# the time of that study's winner.
#
#   curriculum-search train multi30k-shallow --out model --store studies/multi30k-wide/store

data:
  source: de
  target: en
  train: multi30k/train
  valid: multi30k/val
  test: multi30k/test_2016_flickr

model: {dropout: 0.0, decoder_layers: 1}
training: {learning_rate: 0.007, muon_rate: 0.02}

teacher:
  steps: 2500
  model: {layers: 2, dropout: 0.1}
  training: {learning_rate: 0.01, muon_rate: 0.02, weight_decay: 0.1}

curriculum: {start_from_teacher: true, total_steps: 1200}
decoding: {k: 1}
