//! Runs the `symheap` binary under the real launchers, inside `tests/with-launchers`.

mod mpirun;
mod slurm;
mod support;
mod torchrun;
