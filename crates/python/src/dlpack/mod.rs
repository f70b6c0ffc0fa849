//! Tensors from and to any framework, by DLPack and with no copy.

mod abi;
mod capsule;
mod export;
mod import;
mod tensor;

pub use abi::{DataType, Device};
pub use export::{as_array, export};
pub use tensor::{Rows, Tensor};
