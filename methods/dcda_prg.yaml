class: czsl_bench.methods.dcda.method:DCDA
summary: DCDA with relevance-guided auxiliaries
defaults:
  train: {epochs: 3, lr: 5.0e-5, weight_decay: 5.0e-5, batch_size: 32}
  method:
    sampling: [most, least]
datasets:
  mit-states, ut-zappos, cgqa:
    train: {epochs: 40, augment: true}
  cgqa:
    backbone: {name: clip-vit-b32}
    train: {lr: 1.0e-5, batch_size: 16}
    method: {image_tower: finetuned}
  set-cards:
    train: {epochs: 2}
  demo:
    train: {epochs: 1, batch_size: 16}
  ut-zappos-rebuilt:
    train: {fraction: 0.05, epochs: 1, batch_size: 64}
