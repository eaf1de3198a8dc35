class: czsl_bench.methods.cge:CGE
summary: Pair classifiers from a graph convolution over word vectors
defaults:
  backbone: {name: "timm:resnet18.a1_in1k"}
  train: {epochs: 30, lr: 5.0e-4, weight_decay: 5.0e-5, batch_size: 64, validate_every: 2}
  method: {embedder: mlp, hidden: 1024}
datasets:
  mit-states, ut-zappos, cgqa:
    backbone: {name: "timm:resnet18.tv_in1k", crop_ratio: 0.875}
    train: {epochs: 2000, lr: 5.0e-5, batch_size: 128, augment: true, augmentation: crop}
    method: {embedder: identity, hidden: 4096, finetune: true}
  mit-states:
    train: {epochs: 200}
  ut-zappos:
    method: {embedder: linear, width: 300, pair_loops: false}
  cgqa:
    train: {batch_size: 256}
  set-cards, demo:
    backbone: {name: "timm:resnet18.a1_in1k", image_size: 128}
