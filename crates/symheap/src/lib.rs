//! A symmetric heap with one-sided operations, collectives and fused matmuls
