# Paths are relative to the Snakefile.
samples:
  low: {input: ../digits.parquet, options: "--where digit=0,1,2,3,4"}
  high: {input: ../digits.parquet, options: "--where digit=5,6,7,8,9"}
grid:
  input: ../digits.parquet
  n_neighbors: [10, 30]
  min_dist: [0.01, 0.5]
large:
  input: ../digits.parquet
  shards: 3
options: "--metric cosine --keep digit --seed 42"
