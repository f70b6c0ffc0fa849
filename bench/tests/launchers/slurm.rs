use crate::support::run;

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
    let script = r#"cd $(mktemp -d -p $HOME)
        sbatch -Q --wait -N2 --ntasks-per-node=2 -o out -e err \
            --wrap '$BENCH -n 3 && srun -N1 -n2 -w node2 $BENCH && srun $BENCH' >&2 || true
        cat out; cat err >&2"#;
    run(script).has_results(&[3, 2, 4]);
}

#[test]
fn the_example_script_checks_and_benches_once() {
    // The script's own benchmark is sized for an optimised build.
    let script = r#"scratch=$(mktemp -d -p $HOME)
        echo '#!/bin/sh
        if [ $1 = check ]; then exec symheap "$@" >&2; else exec $BENCH; fi' >$scratch/small
        chmod +x $scratch/small
        sbatch -Q --wait --ntasks-per-node=3 -o $scratch/out -e $scratch/err \
            examples/bench.sbatch $scratch/small >&2 || true
        cat $scratch/out; cat $scratch/err >&2"#;
    let ended = run(script);
    ended.has_results(&[3]);
    assert_eq!(ended.stderr.matches(" passed, 0 failed").count(), 1, "{ended:#?}");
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
