use crate::support::{Ended, run};

/// Runs a batch job, and gives its output. `sbatch --wait` would look only every half minute.
fn sbatch(arguments: &str) -> Ended {
    run(&format!(
        r#"log=$(mktemp -p $HOME)
        job=$(sbatch --parsable -o $log -e $log.errors {arguments})
        while [ -n "$(squeue -h -j $job)" ]; do sleep 0.3; done
        cat $log; cat $log.errors >&2; rm $log $log.errors
        [ $(squeue -h -j $job -t all -o %T) = COMPLETED ]"#
    ))
}

#[test]
fn srun_on_one_node_and_round_robin_on_two() {
    run("srun -N1 -n3 $BENCH; srun -N2 -n3 -m cyclic $BENCH").has_results(&[3, 3]);
}

#[test]
fn srun_with_pmi2() {
    // With a list that makes no sense, only PMI can bring the ranks together.
    run("srun --mpi=pmi2 -N2 -n3 env SLURM_STEP_NODELIST='n[' $BENCH").has_results(&[3]);
}

#[test]
fn a_step_runs_several_programs_though_pmi2_serves_one() {
    run("srun --mpi=pmi2 -N2 -n3 sh -c '$BENCH && $BENCH'").has_results(&[3, 3]);
}

#[test]
fn a_batch_script_is_no_rank_and_its_steps_are_jobs_of_their_own() {
    let script = "$BENCH -n 3 && srun -N1 -n2 -w node2 $BENCH && srun $BENCH";
    sbatch(&format!("-N2 --ntasks-per-node=2 --wrap '{script}'")).has_results(&[3, 2, 4]);
}

#[test]
fn the_example_script_checks_once_and_benches_once() {
    let ended = sbatch("--ntasks-per-node=2 examples/bench.sbatch symheap");
    assert!(ended.succeeded, "{ended:#?}");
    for words in [" passed, 0 failed", "# all-gather-matmul", "ranks 2", "Wrong elements    : 0"] {
        assert_eq!(ended.stdout.matches(words).count(), 1, "{words:?} in {ended:#?}");
    }
}

#[test]
fn doctor_starts_its_own_trial_within_a_step() {
    let ended = run("srun -N1 -n2 sh -c '[ $SLURM_PROCID != 0 ] || symheap doctor'");
    assert!(ended.stdout.contains("wrote into another's heap"), "{ended:#?}");
}

/// `node1` is 127.0.1.1 and `node2` is 127.0.1.2, which stands for rank 0's outside address.
#[test]
fn rank_0_is_reached_at_another_address_than_its_name_has_for_itself() {
    let script = "export WORLD_SIZE=2 MASTER_PORT=29520
        RANK=1 MASTER_ADDR=node2 $BENCH & RANK=0 MASTER_ADDR=node1 $BENCH; wait $!";
    run(script).has_results(&[2]);
}
