// Join the parts into the graph.
process UMAPCLI_MERGE {
    tag "${meta.id}"
    label 'process_medium'
    container 'umapcli:0.2.0'

    input:
    tuple val(meta), path(parts), path(records)

    output:
    tuple val(meta), path("${prefix}.umap.graph.npz"), emit: graph
    tuple val(meta), path("${prefix}.umap.graph.npz.json"), emit: record
    tuple val("${task.process}"), val('umapcli'), eval("umapcli --version | cut -d ' ' -f 2"), topic: versions, emit: versions_umapcli

    when:
    task.ext.when == null || task.ext.when

    script:
    def args = task.ext.args ?: ''
    prefix = task.ext.prefix ?: "${meta.id}"
    """
    umapcli merge \\
        ${parts} \\
        ${args} \\
        --threads ${task.cpus} \\
        -o ${prefix}.umap.graph.npz
    """

    stub:
    prefix = task.ext.prefix ?: "${meta.id}"
    """
    touch ${prefix}.umap.graph.npz ${prefix}.umap.graph.npz.json
    """
}
