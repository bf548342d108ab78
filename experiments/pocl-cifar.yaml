# The PoCL paper's Figures 4, 5 and 7. Miners 1 to 5 hold 4% of the data each, and 6 to 10 hold 16%.
task:
  model: cifar-cnn
  rounds: 20
  winners: 5
  epochs: 20
  patience: 5
  batch_size: 32
  judging: records
data:
  source: cifar10
miners:
  - {name: m1}
  - {name: m2}
  - {name: m3}
  - {name: m4}
  - {name: m5}
  - {name: m6, share: 4}
  - {name: m7, share: 4}
  - {name: m8, share: 4}
  - {name: m9, share: 4}
  - {name: m10, share: 4}
