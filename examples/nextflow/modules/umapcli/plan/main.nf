// Prepare a neighbour search that shards will share.
process UMAPCLI_PLAN {
    tag "${meta.id}"
    label 'process_medium'
    container 'umapcli:0.2.0'

    input:
    tuple val(meta), path(data)

    output:
    tuple val(meta), path("${prefix}.plan.npz"), emit: plan
    tuple val(meta), path("${prefix}.plan.npz.json"), emit: record
    tuple val("${task.process}"), val('umapcli'), eval("umapcli --version | cut -d ' ' -f 2"), topic: versions, emit: versions_umapcli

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
    """

    stub:
    prefix = task.ext.prefix ?: "${meta.id}"
    """
    touch ${prefix}.plan.npz ${prefix}.plan.npz.json
    """
}
