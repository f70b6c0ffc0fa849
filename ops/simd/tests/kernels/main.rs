//! Every instruction set of this CPU, against a scalar reference.

mod convert;
mod float8;
mod float_mode;
mod memory;
mod reduce;
mod reference;
mod values;
