# A search that needs no download and ends in a few minutes on a laptop.
# docs/file-format.md has every key. For a corpus of your own, start from what `init` writes.

version: 1  # the paper's layers and Adam, under which a curriculum pays on this language
data: demo  # a generated toy language, with reordering and words that have several translations

# A value is fixed, or it is a range to search: {choice: [...]} or {min, max, step}.
model: {d_model: 48, d_hidden: 96, layers: 1, heads: 4, dropout: 0.0}
training: {batch_tokens: 384, learning_rate: 0.01, warmup_steps: 40}

# The autoregressive teacher is trained once. Its translations are what every trial learns from.
teacher: {steps: 800, beam: 2}

curriculum:
  # These settings are compared in short runs…
  objective: {choice: [cross_entropy, glancing, ctc]}  # the loss once all tokens come at once
  start_from_teacher: {choice: [false, true]}
  # …and then schedules, at full length.
  total_steps: 240                               # NAT gets what the other two phases leave
  at_share: {choice: [0, 0.125, 0.25]}           # first k = 1, one token at a time
  sat_share: {min: 0, max: 0.625, step: 0.125}   # then k tokens at a time, with k going through…
  ks: {choice: [[2, 4, 8, 16], [2, 4, 8], [4, 16], [2]]}
  window: {min: 1, max: 3}                       # how many neighbouring ks are trained together
  pacing: {choice: [linear, logarithmic, exponential]}  # how the SAT steps are divided among them
  base: {choice: [1.5, 2]}                       # the pacing's two constants
  rate: {choice: [2, 4, 6]}

decoding: {npd: 1}  # a single pass

search:
  trials: 14
  scales: [0.25, 1]    # a short run has a quarter of the steps
  confirm_seeds: auto  # the best and the baselines go on to fresh seeds, until the final is settled
