summary: Photos of SET cards; shading and colour are the attribute, number and shape the object
source: https://github.com/tomwhite/set-game
credit: Photos and labels by Tom White
licence: Apache-2.0
counts:
  attrs: 9
  objs: 9
  train: {seen_pairs: 36, unseen_pairs: 0, images: 700}
  val: {seen_pairs: 15, unseen_pairs: 15, images: 240}
  test: {seen_pairs: 18, unseen_pairs: 18, images: 504}
defaults:
  backbone: {name: siglip-b16, image_size: 128}
