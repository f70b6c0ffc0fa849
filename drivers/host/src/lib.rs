//! Internal to symheap: the driver for host memory
