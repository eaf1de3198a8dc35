summary: Shoes by material and type, from catalogue photos
source: http://vision.cs.utexas.edu/projects/finegrained/utzap50k/
credit: Yu and Grauman 2014; split by Purushwalkam et al. 2019
licence: Academic, non-commercial use only
folders: [ut-zap50k]
counts:
  attrs: 16
  objs: 12
  train: {seen_pairs: 83, unseen_pairs: 0, images: 22998}
  val: {seen_pairs: 15, unseen_pairs: 15, images: 3214}
  test: {seen_pairs: 18, unseen_pairs: 18, images: 2914}
pairs_hash: "dbd647cba435"
official: true
defaults:
  backbone: {name: clip-vit-l14}
  eval: {feasibility: glove}
download:
  arrange: czsl_bench.data.download.arrange:ut_zappos
  parts:
    splits:
      holds:
        - ut-zap50k/compositional-split-natural
        - ut-zap50k/metadata_compositional-split-natural.t7
      sources:
        - https://senthilpurushwalkam.com/publications/compositional/compositional_split_natural.tar.gz
        - https://www.senthilpurushwalkam.com/publication/compositional/compositional_split_natural.tar.gz
    images:
      holds: [ut-zap50k-images]
      sources:
        - http://vision.cs.utexas.edu/projects/finegrained/utzap50k/ut-zap50k-images.zip
