name: umapcli_run
description: Embed a data set with UMAP, and record how it was done
keywords: [umap, embedding, single-cell]
tools:
  - umapcli:
      description: Fast, reproducible UMAP for file-based pipelines
      licence: [BSD-3-Clause]
input:
  - - meta: {type: map, description: "Sample information, such as [ id: 'sample1' ]"}
    - data: {type: file, description: Any input that `umapcli run` reads}
output:
  coordinates: {type: file, description: One row for each input row, pattern: "*.umap.parquet"}
  graph: {type: file, description: The fuzzy graph and the neighbour lists, pattern: "*.umap.graph.npz"}
  record: {type: file, description: The provenance record, pattern: "*.umap.parquet.json"}
  versions_umapcli: &versions
    - - ${task.process}: {type: string, description: The process}
      - umapcli: {type: string, description: The tool}
      - umapcli --version | cut -d ' ' -f 2: {type: eval, description: Its version}
topics:
  versions: *versions
