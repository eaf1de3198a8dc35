summary: Objects from Visual Genome with VAW's attributes, scored at top-3
source: https://drive.google.com/drive/folders/1CalwDXkkGALxz0e-aCFg9xBmf7Pu4eXL
credit: Saini, Pham and Shrivastava 2022, from VAW and Visual Genome
licence: None stated for the split; the terms of VAW and Visual Genome apply
note: >-
  Tested on a stand-in of this shape, not on the real files. The layout and top-3 are those of
  nirat1606/OADis. The counts of pairs and images are unconfirmed.
folders: [vaw]
counts:
  attrs: 440
  objs: 541
  train: {seen_pairs: 11175, unseen_pairs: 0, images: 72203}
  val: {seen_pairs: 2121, unseen_pairs: 2322, images: 9524}
  test: {seen_pairs: 2449, unseen_pairs: 2470, images: 10856}
official: true
defaults:
  backbone: {name: clip-vit-l14}
  eval: {topk: 3}
