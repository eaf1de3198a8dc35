summary: Clothes by colour and type
source: https://drive.google.com/drive/folders/1ky5BvTFrMkPBdAWixHFGLdcfJHfu5e9_
credit: Zhang et al. 2022
licence: None stated
note: >-
  Tested on a stand-in of this shape, not on the real files. The layout and top-1 are those of
  haoosz/ade-czsl, and the counts those of TOMCAT (arXiv 2510.20162, Table 7).
folders: [clothing, Clothing16K]
counts:
  attrs: 9
  objs: 8
  train: {seen_pairs: 18, unseen_pairs: 0, images: 7242}
  val: {seen_pairs: 10, unseen_pairs: 10, images: 5515}
  test: {seen_pairs: 9, unseen_pairs: 8, images: 3413}
official: true
defaults:
  backbone: {name: clip-vit-l14}
