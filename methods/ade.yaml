class: czsl_bench.methods.ade.method:ADE
summary: Cross-attention between images that share a primitive
defaults:
  backbone: {name: "timm:resnet18.a1_in1k"}
  train: {epochs: 10, lr: 3.0e-4, weight_decay: 5.0e-5, batch_size: 32}
datasets:
  mit-states, ut-zappos, cgqa:
    backbone: {name: "timm:vit_base_patch16_224.dino", crop_ratio: 0.875}
    train: {epochs: 300, lr: 5.0e-5, batch_size: 128}
  ut-zappos:
    train: {lr: 5.0e-6}
  vaw-czsl, clothing16k:
    backbone: {name: "timm:vit_base_patch16_224.dino", crop_ratio: 0.875}
    train: {epochs: 300, lr: 5.0e-5, batch_size: 128}
  clothing16k:
    train: {lr: 5.0e-6}
  set-cards, demo:
    backbone: {name: "timm:resnet18.a1_in1k", image_size: 128}
