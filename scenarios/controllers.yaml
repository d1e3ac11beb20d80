# A study of the built-in controllers over seasons and message loss: gridloop batch controllers --out results
version: 1
scenario: rural-feeder
# Every controller sends each packet once. Add `network.copies: [1, 3]` to `vary` instead to see what repeats gain.
set: {time.duration: 1d, network.copies: 1}

# Days that the shipped model's training never had.
cases:
  winter: {time.start: 2016-01-27}
  spring: {time.start: 2016-05-18}
  summer: {time.start: 2016-08-13}
  autumn: {time.start: 2016-10-05}
vary:
  controller.kind: [none, local, consensus, balance, opf, mpc, objectnet, oracle]
  network.loss: [0, 0.2]
seeds: 5
baseline: balance

expect:
  - {metric: violation_share, controller: objectnet, where: {network.loss: 0}, max: 0.01}
