class: czsl_bench.methods.compcos:CompCos
summary: A cosine classifier on composed word vectors, with feasibility margins
defaults:
  backbone: {name: "timm:resnet18.a1_in1k"}
  train: {epochs: 30, lr: 5.0e-4, weight_decay: 5.0e-5, batch_size: 64, validate_every: 2}
datasets:
  mit-states, ut-zappos, cgqa:
    backbone: {name: "timm:resnet18.tv_in1k", crop_ratio: 0.875}
    train: {epochs: 300, lr: 5.0e-5, batch_size: 128, validate_every: 1}
    method: {scale: 20, margin: 0.4, margin_epochs: 15}
  ut-zappos:
    method: {scale: 50, margin: 1.0, margin_epochs: 100}
  cgqa:
    method: {scale: 100}
  set-cards, demo:
    backbone: {name: "timm:resnet18.a1_in1k", image_size: 128}
