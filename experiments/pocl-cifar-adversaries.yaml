# The PoCL paper's Figure 6: miners 1 and 6 train nothing, and predict with nearest neighbours.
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
  - {name: m1, behaviour: knn}
  - {name: m2}
  - {name: m3}
  - {name: m4}
  - {name: m5}
  - {name: m6, share: 4, behaviour: knn}
  - {name: m7, share: 4}
  - {name: m8, share: 4}
  - {name: m9, share: 4}
  - {name: m10, share: 4}
