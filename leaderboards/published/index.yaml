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
  compcos.csv:
    name: CompCos
    citation: >-
      Mancini et al., Open World Compositional Zero-Shot Learning, arXiv 2101.12609, as
      wizwand.com lists it for the closed world, and Li et al., arXiv 2303.00404, Table 2, for the
      open one. Figures that could not be confirmed are left out.
  frontier.csv:
    name: recent papers
    citation: >-
      the source that each row names: a paper, another paper that quotes it, or a release's README.
      None was rerun. The versions of the arXiv papers were not recorded. Some of the releases
      depart from their papers, or choose an epoch or the open-world threshold on test; TOMCAT
      adapts on the test images, and its paper gives AUC 46.4 to 48.5 on UT-Zappos for three orders
      of them.
# A method that is not listed goes by its name in lower case.
methods:
  ADE: ade
  CAILA: caila
  CGE: cge
  CLIP: clip
  CompCos: compcos
  CSP: csp
  DCDA[PRG]: dcda_prg
  DCDA[PRG+N]: dcda_prg_n
  DCDA[RD]: dcda_rd
  DFSP: dfsp_t2i
  GIPCOL: gipcol
  HPL: hpl
  TOMCAT[base]: tomcat_base
  Troika: troika
  VP-CMJL: vp_cmjl
# Plain "ResNet-18" is absent, since papers do not always say whether they tuned it.
backbones:
  ResNet-18, frozen: {name: "timm:resnet18.tv_in1k", image_size: 224}
  CLIP ViT-B/32: {name: clip-vit-b32, image_size: 224}
  CLIP ViT-B/16: {name: clip-vit-b16, image_size: 224}
  CLIP ViT-L/14: {name: clip-vit-l14, image_size: 224}
  CLIP ViT-L/14@336px: {name: clip-vit-l14-336, image_size: 336}
  DINO ViT-B/16: {name: "timm:vit_base_patch16_224.dino", image_size: 224}
# What leaderboards/make_resnet18.py writes.
same_weights:
  "timm:local-dir:resnet18.tv_in1k@b71522cc902b": "timm:resnet18.tv_in1k"
# A rebuilt dataset is shown beside the official one's figures, with a note.
rebuilt_from:
  ut-zappos-rebuilt: ut-zappos
