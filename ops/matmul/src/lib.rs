//! Internal to symheap: local matrix products on the CPU
