# Captions for Flickr8k's photographs, written in parallel and then refined (Lee, Mansimov and Cho
# 2018). Only the schedule is searched. docs/captions.md says where the files come from, and
# docs/results.md has what it finds.
#
#   pip install '.[images]'
#   curriculum-search run flickr8k --data CORPORA

data:
  source: image
  target: en
  # Each split is a list of names, and one file has the captions of all.
  train: {source: flickr8k/Flickr_8k.trainImages.txt, target: flickr8k/Flickr8k.token.txt.gz}
  valid: {source: flickr8k/Flickr_8k.devImages.txt, target: flickr8k/Flickr8k.token.txt.gz}
  test: {source: flickr8k/Flickr_8k.testImages.txt, target: flickr8k/Flickr8k.token.txt.gz}
  images: flickr8k/images.zip
  image_encoder: timm/resnet18.a1_in1k
  vocab_size: 2000

model: {encoder_layers: 1, decoder_layers: 2, dropout: 0.0}  # the ResNet has done most of the encoding
teacher: {steps: 1000, model: {dropout: 0.1}}

curriculum:
  objective: refinement
  start_from_teacher: true
  total_steps: 240
  sat_share: {min: 0.1, max: 0.5, step: 0.05}
  ks: {choice: [[2, 4, 8], [2, 4], [4, 8]]}
  window: {min: 1, max: 3}
  pacing: {choice: [linear, logarithmic, exponential]}

decoding: {npd: 1}
search: {trials: 8, finalists: 1, confirm_seeds: 4}
