//! Internal to symheap: routes one-sided operations to their peer
