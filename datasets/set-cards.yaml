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
split_hash: "c43166d57bfe"
content_hash: "80d5f0190b51"
defaults:
  backbone: {name: siglip-b16, image_size: 128}
download:
  arrange: czsl_bench.data.download.arrange:set_cards  # by the list in files/set-cards.yaml
  parts:
    photos:
      holds: [data/train-v2/labelled]
      sources:
        - https://github.com/tomwhite/set-game/archive/bd047ece2f07e483f39fa41ba1170d9afd9a768c.tar.gz
        - https://github.com/tomwhite/set-game/archive/bd047ece2f07e483f39fa41ba1170d9afd9a768c.zip
