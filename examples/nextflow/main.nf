// nextflow run examples/nextflow --input 'data/*.h5ad' [--shards 8] [--graph_args '--metric cosine']

include { UMAPCLI_RUN    } from './modules/umapcli/run/main'
include { UMAPCLI_PLAN   } from './modules/umapcli/plan/main'
include { UMAPCLI_SHARD  } from './modules/umapcli/shard/main'
include { UMAPCLI_MERGE  } from './modules/umapcli/merge/main'
include { UMAPCLI_LAYOUT } from './modules/umapcli/layout/main'

// The file's name less the ending that tells its format. Other dots stay, so lung.v1 and lung.v2 differ.
def stemOf(data) {
    return data.name.replaceFirst(/(?i)\.(h5ad|h5|zarr|parquet|arrow|feather|npy|npz|csv|tsv|txt|jsonl|fcs|mtx)(\.gz)?$/, '')
}

// Ids that a sample could have, plainest first. They name files and go into commands, so they hold only safe characters.
def candidateIds(data) {
    def stem = stemOf(data)
    def pathCode = data.toUriString().md5().take(8)
    return [stem, "${data.parent.name}_${stem}", "${stem}_${pathCode}"].collect { id ->
        id.toString().replaceAll(/^[.-]|[^A-Za-z0-9_.-]/, '_')
    }
}

// Each file with the first of its ids that no other file could have. Outputs are published and joined by id.
def withDistinctIds(inputs) {
    def demand = inputs.collectMany { data -> candidateIds(data) }.countBy { id -> id.toLowerCase() }
    return inputs.collect { data ->
        [[id: candidateIds(data).find { id -> demand[id.toLowerCase()] == 1 }], data]
    }
}

workflow {
    def count = params.shards as Integer
    def samples = channel.fromPath(params.input, checkIfExists: true, type: 'any')
        .toList()
        .flatMap { inputs -> withDistinctIds(inputs) }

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

    channel.topic('versions')
        .unique()
        .map { name, tool, version -> "\"${name}\":\n    ${tool}: ${version}".toString() }
        .collectFile(name: 'versions.yml', storeDir: params.outdir, newLine: true, sort: true)
}
