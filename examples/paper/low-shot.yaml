title: Accuracy with few training images
methods: [troika, troika_lora]
worlds: [closed]
sweep:
  name: images of each seen pair
  keys: [train.shots]
  values: [1, 4, 16]
