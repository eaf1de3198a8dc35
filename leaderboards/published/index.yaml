# The tables in this folder, and how the papers' names map to those of czsl-bench.
sources:
  dcda-table1.csv:
    name: DCDA, Table 1
    citation: >-
      Geng et al., Cross-composition Feature Disentanglement for Compositional Zero-shot
      Learning, Table 1. DFSP is its t2i variant.
  dfsp-backbones.csv:
    name: DFSP supplement, Table 2
    citation: >-
      Decomposed Soft Prompt Guided Fusion Enhancing for Compositional Zero-Shot Learning,
      supplementary Table 2: the t2i variant, mean ± standard error of 5 seeds.
methods:
  ADE: ade
  CAILA: caila
  CGE: cge
  CLIP: clip
  CSP: csp
  DCDA[PRG]: dcda_prg
  DCDA[PRG+N]: dcda_prg_n
  DCDA[RD]: dcda_rd
  DFSP: dfsp_t2i
  GIPCOL: gipcol
  HPL: hpl
  Troika: troika
# ResNet-18 is absent because CGE's recipe uses other weights than its paper.
backbones:
  CLIP ViT-B/32: {name: clip-vit-b32, image_size: 224}
  CLIP ViT-B/16: {name: clip-vit-b16, image_size: 224}
  CLIP ViT-L/14: {name: clip-vit-l14, image_size: 224}
  CLIP ViT-L/14@336px: {name: clip-vit-l14-336, image_size: 336}
  DINO ViT-B/16: {name: "timm:vit_base_patch16_224.dino", image_size: 224}
