# Six miners learn handwritten digits. In each round the best three are averaged and paid.
seed: 0
task:
  model: mlp
  rounds: 10
  winners: 3
  epochs: 3
  learning_rate: 0.003
data:
  source: digits
miners: 6
