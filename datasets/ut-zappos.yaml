summary: Shoes by material and type, from catalogue photos
source: http://vision.cs.utexas.edu/projects/finegrained/utzap50k/
credit: Yu and Grauman 2014; split by Purushwalkam et al. 2019
licence: None stated
folders: [ut-zap50k]
counts:
  attrs: 16
  objs: 12
  train: {seen_pairs: 83, unseen_pairs: 0, images: 22998}
  val: {seen_pairs: 15, unseen_pairs: 15, images: 3214}
  test: {seen_pairs: 18, unseen_pairs: 18, images: 2914}
defaults:
  backbone: {name: clip-vit-l14}
  eval: {feasibility: glove}
