summary: UT-Zappos from public copies, with the official pair lists but not the official split
source: Laid out by leaderboards/make_ut_zappos.py, in a clone of czsl-bench
credit: Yu and Grauman 2014; pair lists by Purushwalkam et al. 2019
licence: Academic, non-commercial use only
counts:
  attrs: 16
  objs: 12
  train: {seen_pairs: 83, unseen_pairs: 0, images: 22998}
  val: {seen_pairs: 15, unseen_pairs: 15, images: 3214}
  test: {seen_pairs: 18, unseen_pairs: 18, images: 2914}
pairs_hash: "dbd647cba435"
split_hash: "ba7328f349ef"
content_hash: "769b8b988330"
known_copies:  # by content hash
  "849aa1d30790": the photos that were padded, cropped and compressed again, not the originals
recipes_from: ut-zappos
default_recipe: paper
defaults:  # of the short recipes; the papers' take those of ut-zappos
  backbone: {name: siglip-b16, image_size: 128}
  eval: {feasibility: glove}  # as files/ut-zappos-rebuilt-feasibility.json has it
