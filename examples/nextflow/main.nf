// nextflow run examples/nextflow --input 'data/*.h5ad' [--shards 8] [--graph_args '--metric cosine']

include { UMAPCLI_RUN    } from './modules/umapcli/run/main'
include { UMAPCLI_PLAN   } from './modules/umapcli/plan/main'
include { UMAPCLI_SHARD  } from './modules/umapcli/shard/main'
include { UMAPCLI_MERGE  } from './modules/umapcli/merge/main'
include { UMAPCLI_LAYOUT } from './modules/umapcli/layout/main'

workflow {
    def count = params.shards as Integer
    def samples = channel.fromPath(params.input, checkIfExists: true, type: 'any').map { data -> [[id: data.baseName], data] }

    if (count == 1) {
        UMAPCLI_RUN(samples)
    }
    else {
        UMAPCLI_PLAN(samples)
        UMAPCLI_SHARD(
            samples
                .join(UMAPCLI_PLAN.out.plan)
                .flatMap { meta, data, plan -> (1..count).collect { number -> [meta, data, plan, number, count] } }
        )
        UMAPCLI_MERGE(UMAPCLI_SHARD.out.part.groupTuple(size: count).join(UMAPCLI_SHARD.out.record.groupTuple(size: count)))
        UMAPCLI_LAYOUT(UMAPCLI_MERGE.out.graph.join(UMAPCLI_MERGE.out.record))
    }
}
