summary: Everyday objects in 115 states, from web photos
source: http://wednesday.csail.mit.edu/joseph_result/state_and_transformation/
credit: Isola, Lim and Adelson 2015; split by Purushwalkam et al. 2019
licence: None stated
counts:
  attrs: 115
  objs: 245
  train: {seen_pairs: 1262, unseen_pairs: 0, images: 30338}
  val: {seen_pairs: 300, unseen_pairs: 300, images: 10420}
  test: {seen_pairs: 400, unseen_pairs: 400, images: 12995}
pairs_hash: "b6896a7aff3a"  # the val and test lists behind it were merged from CompIL's
official: true
defaults:
  backbone: {name: clip-vit-l14}
  eval: {feasibility: glove}
download:
  arrange: czsl_bench.data.download.arrange:mit_states
  parts:
    splits:
      holds:
        - mit-states/compositional-split-natural
        - mit-states/metadata_compositional-split-natural.t7
      sources:
        - https://senthilpurushwalkam.com/publications/compositional/compositional_split_natural.tar.gz
        - https://www.senthilpurushwalkam.com/publication/compositional/compositional_split_natural.tar.gz
    images:
      holds: [release_dataset/images]
      sources:
        - http://wednesday.csail.mit.edu/joseph_result/state_and_transformation/release_dataset.zip
