//! Which compiled kernels serve an instruction set, a dtype and an op.

use symheap_core::{DType, Op};

use crate::kernel::{Divide, Fold, Job};
use crate::vector::{self, Vector};
use crate::{Form, Isa, Simd};

/// A kernel compiled for one instruction set.
pub(crate) type Compiled = unsafe fn(&Job);

/// The kernels of one reduction.
pub(crate) struct Kernels {
    /// By the form read, then the form written.
    folds: [[Compiled; 2]; 2],
    /// Present for an average of integers, which a fold does not divide.
    pub divide: Option<Compiled>,
}

impl Kernels {
    /// None if `op` does not support `dtype`.
    pub(crate) fn find(isa: Isa, dtype: DType, op: Op) -> Option<&'static Self> {
        match isa.simd() {
            #[cfg(target_arch = "x86_64")]
            Simd::Avx512 => Self::find_for::<vector::Avx512>(dtype, op),
            #[cfg(target_arch = "x86_64")]
            Simd::Avx2 => Self::find_for::<vector::Avx2>(dtype, op),
            #[cfg(target_arch = "aarch64")]
            Simd::Neon => Self::find_for::<vector::Neon>(dtype, op),
            Simd::Portable => Self::find_for::<vector::Portable>(dtype, op),
            other => unreachable!("no CPU of this architecture has {other}"),
        }
    }

    #[inline]
    pub(crate) fn fold(&self, from: Form, to: Form) -> Compiled {
        self.folds[from as usize][to as usize]
    }

    fn find_for<V: Vector>(dtype: DType, op: Op) -> Option<&'static Self> {
        macro_rules! fold {
            ($from:ident, $to:ident, $op:ident) => {
                V::run::<
                    Fold<{ DType::$from as usize }, { DType::$to as usize }, { Op::$op as usize }>,
                >
            };
        }
        macro_rules! kernels {
            ($element:ident, $partial:ident, $op:ident, $divide:expr) => {
                Some(
                    const {
                        &Self {
                            folds: [
                                [fold!($element, $element, $op), fold!($element, $partial, $op)],
                                [fold!($partial, $element, $op), fold!($partial, $partial, $op)],
                            ],
                            divide: $divide,
                        }
                    },
                )
            };
        }
        macro_rules! floats {
            ($element:ident, $partial:ident) => {
                match op {
                    Op::Sum | Op::Avg => kernels!($element, $partial, Sum, None),
                    Op::Product => kernels!($element, $partial, Product, None),
                    Op::Min => kernels!($element, $partial, Min, None),
                    Op::Max => kernels!($element, $partial, Max, None),
                    _ => None,
                }
            };
        }
        // Only comparing and dividing care about the sign.
        macro_rules! integers {
            ($exact:ident, $unsigned:ident) => {
                match op {
                    Op::Sum => kernels!($unsigned, $unsigned, Sum, None),
                    Op::Avg => kernels!(
                        $unsigned,
                        $unsigned,
                        Sum,
                        Some(V::run::<Divide<{ DType::$exact as usize }>>)
                    ),
                    Op::Product => kernels!($unsigned, $unsigned, Product, None),
                    Op::Min => kernels!($exact, $exact, Min, None),
                    Op::Max => kernels!($exact, $exact, Max, None),
                    Op::And => kernels!($unsigned, $unsigned, And, None),
                    Op::Or => kernels!($unsigned, $unsigned, Or, None),
                    Op::Xor => kernels!($unsigned, $unsigned, Xor, None),
                    _ => None,
                }
            };
        }
        match dtype {
            DType::F64 => floats!(F64, F64),
            DType::F32 => floats!(F32, F32),
            DType::F16 => floats!(F16, F32),
            DType::Bf16 => floats!(Bf16, F32),
            DType::I8 => integers!(I8, U8),
            DType::U8 => integers!(U8, U8),
            DType::I16 => integers!(I16, U16),
            DType::U16 => integers!(U16, U16),
            DType::I32 => integers!(I32, U32),
            DType::U32 => integers!(U32, U32),
            DType::I64 => integers!(I64, U64),
            DType::U64 => integers!(U64, U64),
            _ => None,
        }
    }
}
