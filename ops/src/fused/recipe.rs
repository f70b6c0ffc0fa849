//! What the ranks of a fused matmul must agree on besides its shape, and its place in a header.

use symheap_core::{Activation, DType, named_enum};

named_enum! {
    /// Which elements of an FP8 matrix share a scale.
    #[non_exhaustive]
    pub enum Scaling as "scaling" {
        /// All of them.
        PerTensor = "per-tensor",
        /// Those of a row of A: a token.
        PerRow = "per-row",
        /// Those of a column of B: an output channel.
        PerColumn = "per-column",
    }
}

/// How a product is made from A.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    /// The type of B.
    pub weights: DType,
    /// The type of C and of the bias.
    pub output: DType,
    /// What follows the bias.
    pub activation: Option<Activation>,
    /// Whether there is a bias that all ranks share.
    pub has_bias: bool,
    /// Those of A and of B.
    pub scalings: [Option<Scaling>; 2],
}

impl Recipe {
    /// The low bits of a header's digest that hold it.
    pub(crate) const BITS: u32 = 24;

    /// With nothing but the product.
    pub fn plain(weights: DType, output: DType) -> Self {
        Self { weights, output, activation: None, has_bias: false, scalings: [None; 2] }
    }

    pub(crate) fn to_bits(self) -> u64 {
        let [input, weights] = self.scalings.map(|it| it.map_or(0, |it| it as u8 + 1));
        let activation = self.activation.map_or(0, |it| it as u8 + 1);
        let flags = input | weights << 2 | u8::from(self.has_bias) << 4 | activation << 5;
        u32::from_le_bytes([self.weights as u8, self.output as u8, flags, 0]).into()
    }

    /// The fields in `bits`, as a mismatch names them.
    pub(crate) fn fields(bits: u64) -> [(&'static str, String); 6] {
        fn name<T: ToString>(choices: &[T], index: Option<u8>) -> String {
            let choice = index.and_then(|index| choices.get(usize::from(index)));
            choice.map_or_else(|| "none".to_owned(), T::to_string)
        }
        let [weights, output, flags, ..] = bits.to_le_bytes();
        [
            ("weights' dtype", name(DType::ALL, Some(weights))),
            ("output's dtype", name(DType::ALL, Some(output))),
            ("input's scales", name(Scaling::ALL, (flags & 3).checked_sub(1))),
            ("weights' scales", name(Scaling::ALL, (flags >> 2 & 3).checked_sub(1))),
            ("bias", name(&["given"], (flags >> 4 & 1).checked_sub(1))),
            ("activation", name(Activation::ALL, (flags >> 5).checked_sub(1))),
        ]
    }
}

const _: () = assert!(Scaling::ALL.len() < 4 && Activation::ALL.len() < 8);
