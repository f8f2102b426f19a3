// Join the parts into the graph.
process UMAPCLI_MERGE {
    tag "${meta.id}"
    label 'process_medium'
    container 'umapcli:0.1.0'

    input:
    tuple val(meta), path(parts), path(records)

    output:
    tuple val(meta), path("${prefix}.umap.graph.npz"), emit: graph
    tuple val(meta), path("${prefix}.umap.graph.npz.json"), emit: record
    path "versions.yml", emit: versions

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

    cat <<-END_VERSIONS > versions.yml
    "${task.process}":
        umapcli: \$(umapcli --version | cut -d ' ' -f 2)
    END_VERSIONS
    """

    stub:
    prefix = task.ext.prefix ?: "${meta.id}"
    """
    touch ${prefix}.umap.graph.npz ${prefix}.umap.graph.npz.json versions.yml
    """
}
