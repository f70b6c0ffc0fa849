use crate::named_enum;

named_enum! {
    /// A function that a fused matmul applies to each element, in f32, after the bias.
    #[non_exhaustive]
    pub enum Activation as "activation" {
        /// `x · Φ(x)`, where `Φ` is the standard normal distribution function.
        Gelu = "gelu",
        /// GELU as GPT-2 approximates it: `x/2 · (1 + tanh(√(2/π) · (x + 0.044715 · x³)))`.
        GeluTanh = "gelu-tanh",
        /// `x / (1 + e⁻ˣ)`.
        Silu = "silu",
    }
}
