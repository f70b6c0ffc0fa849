use crate::support::run;

/// The rig has no interface but loopback, which Open MPI leaves out unless it is named.
const OPEN_MPI: &str = "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none \
    --mca oob_tcp_if_include lo --mca orte_tmpdir_base $(mktemp -d -p $HOME)";

#[test]
fn mpich() {
    run("mpirun.mpich -n 3 $BENCH").has_results(&[3]);
}

/// Its proxies are a step of two tasks, whose variables the ranks inherit.
#[test]
fn mpich_wins_over_the_srun_that_it_uses() {
    run("salloc -Q -N2 --ntasks-per-node=2 mpirun.mpich -n 4 $BENCH").has_results(&[4]);
}

#[test]
fn under_mpich_a_second_program_needs_an_address() {
    let twice = "mpirun.mpich -n 2 sh -c '$BENCH && $BENCH'";
    run(twice).fails_saying("set MASTER_ADDR and MASTER_PORT");
    run(&format!("MASTER_ADDR=127.0.0.1 MASTER_PORT=29510 {twice}")).has_results(&[2, 2]);
}

#[test]
fn open_mpi() {
    run(&format!("{OPEN_MPI} -n 3 $BENCH")).has_results(&[3]);
}

#[test]
fn open_mpi_wins_over_the_srun_that_it_uses() {
    run(&format!("salloc -Q -N2 --ntasks-per-node=2 {OPEN_MPI} -n 4 $BENCH")).has_results(&[4]);
}

#[test]
fn a_job_passes_over_ports_that_others_hold() {
    let job = "export PMIX_NAMESPACE=crowded OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2";
    // A rank that waits in vain tells the ports.
    let waited = run(&format!("{job}; OMPI_COMM_WORLD_RANK=1 $BENCH --timeout 0.1"));
    let (_, ports) = waited.stderr.split_once("127.0.0.1:").unwrap();
    let first: u16 = ports.split_once('-').unwrap().0.parse().unwrap();
    // Another test's job may hold one already, which serves as well.
    let _silent = [first, first + 1].map(|port| std::net::TcpListener::bind(("127.0.0.1", port)));
    run(&format!("{job}; OMPI_COMM_WORLD_RANK=1 $BENCH & OMPI_COMM_WORLD_RANK=0 $BENCH; wait $!"))
        .has_results(&[2]);
}
