// Prepare a neighbour search that shards will share.
process UMAPCLI_PLAN {
    tag "${meta.id}"
    label 'process_medium'
    container 'umapcli:0.1.0'

    input:
    tuple val(meta), path(data)

    output:
    tuple val(meta), path("${prefix}.plan.npz"), emit: plan
    tuple val(meta), path("${prefix}.plan.npz.json"), emit: record
    path "versions.yml", emit: versions

    when:
    task.ext.when == null || task.ext.when

    script:
    def args = task.ext.args ?: ''
    prefix = task.ext.prefix ?: "${meta.id}"
    """
    umapcli plan \\
        ${data} \\
        ${args} \\
        --threads ${task.cpus} \\
        -o ${prefix}.plan.npz

    cat <<-END_VERSIONS > versions.yml
    "${task.process}":
        umapcli: \$(umapcli --version | cut -d ' ' -f 2)
    END_VERSIONS
    """

    stub:
    prefix = task.ext.prefix ?: "${meta.id}"
    """
    touch ${prefix}.plan.npz ${prefix}.plan.npz.json versions.yml
    """
}
