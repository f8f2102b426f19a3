// Search one part of the rows.
process UMAPCLI_SHARD {
    tag "${meta.id}"
    label 'process_medium'
    container 'umapcli:0.2.0'

    input:
    tuple val(meta), path(data), path(plan), val(number), val(count)

    output:
    tuple val(meta), path("${prefix}.part${number}.npz"), emit: part
    tuple val(meta), path("${prefix}.part${number}.npz.json"), emit: record
    tuple val("${task.process}"), val('umapcli'), eval("umapcli --version | cut -d ' ' -f 2"), topic: versions, emit: versions_umapcli

    when:
    task.ext.when == null || task.ext.when

    script:
    def args = task.ext.args ?: ''
    prefix = task.ext.prefix ?: "${meta.id}"
    """
    umapcli graph \\
        ${data} \\
        --plan ${plan} \\
        --shard ${number}/${count} \\
        ${args} \\
        --threads ${task.cpus} \\
        -o ${prefix}.part${number}.npz
    """

    stub:
    prefix = task.ext.prefix ?: "${meta.id}"
    """
    touch ${prefix}.part${number}.npz ${prefix}.part${number}.npz.json
    """
}
