//! Internal to symheap: plans, their verifier and executor, messages and fused ops
