# The tables in this folder, and how the papers' names map to those of czsl-bench.
# A run is set beside its method's figures in this order.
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
      wizwand.com and DeCa's Table IV list it for the closed world, and Li et al., arXiv 2303.00404,
      Table 2, for the open one.
  frontier.csv:
    name: recent papers
    citation: >-
      the source that each row names: a paper, another paper that quotes it, or a release's README.
      None was rerun. The versions of the arXiv papers were not recorded. Some of the releases
      depart from their papers, or choose an epoch or the open-world threshold on test; TOMCAT
      adapts on the test images, and its paper gives AUC 46.4 to 48.5 on UT-Zappos for three orders
      of them.
  ut-zappos.csv:
    name: other work on UT-Zappos
    citation: >-
      the source that each row names. Several rows are reruns by others, or quoted from a third
      paper, as their notes say.
    fallback: true  # its first figure is used, and only where no table above has one
# A method that is not listed goes by its name in lower case.
methods:
  DCDA[PRG]: dcda_prg
  DCDA[PRG+N]: dcda_prg_n
  DCDA[RD]: dcda_rd
  DFSP: dfsp_t2i
  DFSP[BiF]: dfsp_bif
  DFSP[i2t]: dfsp_i2t
  TOMCAT[base]: tomcat_base
  VP-CMJL: vp_cmjl
backbones:
  ResNet-18, frozen: {name: "timm:resnet18.tv_in1k", image_size: 224, tuned: false}
  ResNet-18, fine-tuned: {name: "timm:resnet18.tv_in1k", image_size: 224, tuned: true}
  # Papers do not always say whether they tuned it. CGE's 33.5 on UT-Zappos is known to be tuned.
  ResNet-18: {name: "timm:resnet18.tv_in1k", image_size: 224, tuned: true, only_for: CGE}
  CLIP ViT-B/32: {name: clip-vit-b32, image_size: 224}
  CLIP ViT-B/16: {name: clip-vit-b16, image_size: 224}
  CLIP ViT-L/14: {name: clip-vit-l14, image_size: 224}
  CLIP ViT-L/14@336px: {name: clip-vit-l14-336, image_size: 336}
  DINO ViT-B/16: {name: "timm:vit_base_patch16_224.dino", image_size: 224}
# The committed records name these weights by a local folder.
same_weights:
  "timm:local-dir:resnet18.tv_in1k@b71522cc902b": "timm:resnet18.tv_in1k"
# A rebuilt dataset is shown beside the official one's figures, with a note.
rebuilt_from:
  ut-zappos-rebuilt: ut-zappos
# The open-world threshold of each method's release, on GloVe feasibility. Null masks nothing.
release_thresholds:
  ut-zappos:
    ade: null
    caila: null
    cams: 0.4705232256
    cge: null
    clip: 0.5299109123  # as CSP's release scores it
    compcos: null
    coop: 0.5299109123  # likewise
    csp: 0.5299109123
    dcda_prg: null
    dcda_prg_n: null
    dcda_rd: null
    dfsp_bif: 0.4
    dfsp_i2t: 0.4
    dfsp_t2i: 0.4
    gde: null
