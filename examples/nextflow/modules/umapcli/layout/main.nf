// Lay out a graph.
process UMAPCLI_LAYOUT {
    tag "${meta.id}"
    label 'process_medium'
    container 'umapcli:0.2.0'

    input:
    tuple val(meta), path(graph), path(record)

    output:
    tuple val(meta), path("${prefix}.umap.parquet"), emit: coordinates
    tuple val(meta), path("${prefix}.umap.parquet.json"), emit: record
    tuple val("${task.process}"), val('umapcli'), eval("umapcli --version | cut -d ' ' -f 2"), topic: versions, emit: versions_umapcli

    when:
    task.ext.when == null || task.ext.when

    script:
    def args = task.ext.args ?: ''
    prefix = task.ext.prefix ?: "${meta.id}"
    """
    umapcli layout \\
        ${graph} \\
        ${args} \\
        --threads ${task.cpus} \\
        -o ${prefix}.umap.parquet
    """

    stub:
    prefix = task.ext.prefix ?: "${meta.id}"
    """
    touch ${prefix}.umap.parquet ${prefix}.umap.parquet.json
    """
}
