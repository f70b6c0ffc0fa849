//! Internal to symheap: address reservation, growth, handle exchange and allocation
