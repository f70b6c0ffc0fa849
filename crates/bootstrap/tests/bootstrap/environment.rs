//! Which launcher counts, and what is made of its variables.

use symheap_bootstrap::{Endpoint, Hosts, Launched, Venue};
use symheap_core::{Error, Result};

use crate::support;

const TORCHRUN: &str = "RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 MASTER_ADDR=n1 \
    MASTER_PORT=29500 TORCHELASTIC_USE_AGENT_STORE=True";
const OPEN_MPI: &str = "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=5 \
    OMPI_COMM_WORLD_LOCAL_RANK=2 OMPI_COMM_WORLD_LOCAL_SIZE=5 PMIX_NAMESPACE=77";
const HYDRA: &str = "PMI_RANK=5 PMI_SIZE=6 PMI_FD=9 MPI_LOCALRANKID=3 MPI_LOCALNRANKS=4";
const BATCH: &str = "SLURM_JOB_ID=12 SLURM_NTASKS=8 SLURM_PROCID=0 SLURM_LOCALID=0 \
    SLURM_NODEID=0 SLURM_NODELIST=n[1-9]";
const SRUN: &str = "SLURM_JOB_ID=12 SLURM_STEP_ID=0 SLURM_PROCID=6 SLURM_STEP_NUM_TASKS=7 \
    SLURM_LOCALID=4 SLURM_NODEID=1 SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=n[3,7]";

/// Later groups of `NAME=value` override earlier ones.
fn read(groups: &[&str]) -> Result<Option<Launched>> {
    let words = groups.iter().flat_map(|group| group.split_whitespace());
    support::read(&words.map(|word| word.split_once('=').unwrap()).collect::<Vec<_>>())
}

/// The rank, the size and the local rank.
fn place(groups: &[&str]) -> (usize, usize, Option<usize>) {
    let Launched { identity, local_rank, .. } = read(groups).unwrap().unwrap();
    (identity.rank.index(), identity.size, local_rank)
}

fn venue(groups: &[&str]) -> Venue {
    read(groups).unwrap().unwrap().venue.unwrap()
}

fn derived(groups: &[&str]) -> Endpoint {
    let Venue::Derived(endpoint) = venue(groups) else { panic!("{groups:?}") };
    endpoint
}

#[track_caller]
fn assert_blames(groups: &[&str], variable: &str) {
    let result = read(groups);
    assert!(matches!(&result, Err(Error::Setting { name, .. }) if name == variable), "{result:?}");
}

#[test]
fn the_innermost_launcher_wins() {
    assert_eq!(place(&[SRUN]), (6, 7, Some(4)));
    assert_eq!(place(&[SRUN, HYDRA]), (5, 6, Some(3)));
    assert_eq!(place(&[SRUN, HYDRA, OPEN_MPI]), (2, 5, Some(2)));
    assert_eq!(place(&[SRUN, HYDRA, OPEN_MPI, TORCHRUN]), (3, 4, Some(1)));

    let one_task = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_NUM_NODES=1 PMI_RANK=0 \
        PMI_SIZE=1 PMI_FD=9";
    assert_eq!(place(&[SRUN, one_task, TORCHRUN]), (3, 4, Some(1)));
    let venue = venue(&[SRUN, one_task, TORCHRUN]);
    assert!(matches!(venue, Venue::TorchStore(Endpoint { hosts: Hosts::Several, .. })));
}

#[test]
fn an_allocation_without_a_step_is_no_launcher() {
    assert_eq!(read(&[BATCH]), Ok(None));
    assert_eq!(read(&[SRUN, "SLURM_STEP_ID=4294967290"]), Ok(None));
}

#[test]
fn a_script_may_rename_a_launchers_variables() {
    let address = "MASTER_ADDR=n3 MASTER_PORT=80";
    assert_eq!(place(&[SRUN, address, "RANK=6 WORLD_SIZE=7"]), (6, 7, Some(4)));
    assert_eq!(place(&[SRUN, address, "RANK=1 WORLD_SIZE=2"]), (1, 2, None));
    assert_eq!(place(&[SRUN, "WORLD_SIZE=16 LOCAL_RANK=0"]), (6, 7, Some(0)));
    assert_blames(&[SRUN, "LOCAL_RANK=first"], "LOCAL_RANK");
}

#[test]
fn a_step_meets_on_its_first_host() {
    let list = |list| format!("SLURM_STEP_NODELIST={list}");
    for (hosts, first) in [
        ("n[3,7]", "n3"),
        ("gpu-[008-011]", "gpu-008"),
        ("r2-n[09-10,14]", "r2-n09"),
        ("login,n[1-2]", "login"),
        ("r[1-2]n[03-04].ib,x", "r1n03.ib"),
    ] {
        assert_eq!(derived(&[SRUN, &list(hosts)]).host, first);
    }
    for hosts in ["n[1-", "n[]", "n[1-]", "n[a]", "n1]", ",n1", ""] {
        assert_blames(&[SRUN, &list(hosts)], "SLURM_STEP_NODELIST");
    }
    assert_eq!(derived(&[SRUN, "SLURM_STEP_NUM_NODES=1"]).host, "127.0.0.1");
    assert_blames(&[SRUN, "SLURM_PROCID=0"], "MASTER_ADDR");
}

#[test]
fn open_mpi_meets_on_the_first_host_of_a_slurm_job() {
    let spread = "OMPI_COMM_WORLD_LOCAL_SIZE=3 SLURM_JOB_NODELIST=n[3,7] SLURMD_NODENAME=n7";
    assert_eq!(derived(&[OPEN_MPI, spread]).host, "n3");
    assert_blames(&[OPEN_MPI, spread, "OMPI_COMM_WORLD_RANK=0"], "MASTER_ADDR");
}

#[test]
fn each_step_and_each_mpirun_is_a_job_of_its_own() {
    let jobs = [
        derived(&[SRUN]),
        derived(&[SRUN, "SLURM_STEP_ID=1"]),
        derived(&[SRUN, "SLURM_JOB_ID=13"]),
        derived(&[SRUN, "SLURM_RESTART_COUNT=1"]),
        derived(&[OPEN_MPI]),
        derived(&[OPEN_MPI, "PMIX_NAMESPACE=78"]),
    ];
    for (index, job) in jobs.iter().enumerate() {
        assert!((20_000..29_000).contains(&job.port), "{job:?}");
        assert!(jobs[..index].iter().all(|other| other.job != job.job && other.port != job.port));
    }
}

#[test]
fn a_given_host_and_port_override_the_launchers() {
    for launcher in [SRUN, HYDRA, OPEN_MPI] {
        let venue = venue(&[launcher, "MASTER_ADDR=ib0 MASTER_PORT=80"]);
        assert!(matches!(&venue, Venue::Address(at) if at.to_string() == "ib0:80"), "{venue:?}");
    }
    assert_eq!(derived(&[SRUN, "MASTER_ADDR=ib0"]).host, "ib0");
    let venue = venue(&[HYDRA, "MASTER_ADDR=ib0"]);
    assert!(matches!(venue, Venue::Pmi(pmi) if pmi.host.as_deref() == Some("ib0")));
}

#[test]
fn under_pmi_the_link_takes_the_route_to_a_host_that_all_know() {
    let landmark = |groups: &[&str]| venue(groups).landmark().map(|it| it.host);
    let own_name = "MPIR_CVAR_CH3_INTERFACE_HOSTNAME=n7";
    assert_eq!(landmark(&[HYDRA, own_name]), None);
    assert_eq!(landmark(&[HYDRA, own_name, "MASTER_ADDR=ib0"]).unwrap(), "ib0");
    assert_eq!(landmark(&[HYDRA, "MPI_LOCALNRANKS=6"]).unwrap(), "127.0.0.1");
    assert_eq!(landmark(&[SRUN, "PMI_RANK=6 PMI_SIZE=7 PMI_FD=9"]).unwrap(), "n3");
}

#[test]
fn a_launcher_that_gives_no_way_to_meet_is_an_error() {
    assert_blames(&[OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_SIZE=3"], "MASTER_ADDR");
    assert_blames(&[HYDRA, "PMI_FD="], "MASTER_ADDR");
    assert_blames(&[HYDRA, "PMI_FD=-1"], "PMI_FD");
    assert_blames(&[SRUN, "PMI_PORT=n1:80 PMI_ID=0"], "PMI_PORT");
    // Slurm's own variables are enough.
    assert_eq!(derived(&[SRUN, "PMI_RANK=6 PMI_SIZE=7"]).host, "n3");
}
