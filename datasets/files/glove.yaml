# Word vectors for the open world's feasibility scores. A card for a download, not for a dataset.
source: https://nlp.stanford.edu/projects/glove/
credit: Pennington, Socher and Manning 2014
licence: Not checked; see the source
download:
  parts:
    vectors:
      holds: [glove.6B.300d.txt]
      sources: [https://nlp.stanford.edu/data/glove.6B.zip]
