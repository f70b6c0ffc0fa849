//! Internal to symheap: launching, rendezvous and liveness
