summary: Patterned shapes, drawn on first use; needs no download
source: Drawn by czsl_bench.data.demo
prepare: czsl_bench.data.demo:prepare
counts:
  attrs: 5
  objs: 4
  train: {seen_pairs: 10, unseen_pairs: 0, images: 200}
  val: {seen_pairs: 10, unseen_pairs: 4, images: 80}
  test: {seen_pairs: 10, unseen_pairs: 4, images: 120}
defaults:
  backbone: {name: siglip-b16, image_size: 128}
