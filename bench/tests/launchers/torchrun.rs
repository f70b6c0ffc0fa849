use crate::support::run;

#[test]
fn its_workers_join_through_its_store() {
    run("torchrun --standalone --nproc-per-node 3 --no-python $BENCH").has_results(&[3]);
}

/// Its workers inherit the variables of Slurm and PMI, which say two ranks.
#[test]
fn it_wins_over_the_srun_that_starts_it_on_each_node() {
    let script = r#"srun --mpi=pmi2 -N2 -n2 sh -c 'torchrun --nnodes 2 --node-rank $SLURM_NODEID \
        --master-addr node1 --master-port 29501 --nproc-per-node 2 --no-python $BENCH'"#;
    run(script).has_results(&[4]);
}

#[test]
fn a_restarted_job_joins_although_the_store_has_the_old_address() {
    // The first attempt meets and then fails. In the second, rank 0 starts last.
    let script = r#"torchrun --master-port 29502 --max-restarts 1 --nproc-per-node 3 --no-python \
        sh -c 'if [ $TORCHELASTIC_RESTART_COUNT = 0 ]; then $BENCH >/dev/null; exit 1; fi
               [ $RANK != 0 ] || sleep 1; exec $BENCH'"#;
    run(script).has_results(&[3]);
}

#[test]
fn symheap_run_wins_over_it() {
    run("torchrun --master-port 29503 --no-python symheap run -n 3 $BENCH").has_results(&[3]);
}
