# Six models, each trained at one k and decoded at all six, on Multi30k De→En. The report lays them
# out as Table 1 of Liu et al. (2020), who train each for 80,000 steps of IWSLT14.
#
#   curriculum-search run multi30k-ks

data:
  source: de
  target: en
  train: multi30k/train
  valid: multi30k/val
  test: multi30k/test_2016_flickr

model: {dropout: 0.0}
teacher: {steps: 900, beam: 2}

curriculum:
  stages:
    - {steps: 500, ks: {choice: [[1], [2], [4], [8], [16], [N]]}}

decoding: {k: {choice: [1, 2, 4, 8, 16, N]}, npd: 1, dedup: false}

search: {sampler: grid, trials: 36, early_stopping: false, baselines: false, confirm_seeds: 0}
