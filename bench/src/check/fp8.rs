//! The two FP8 formats, from their definition and with none of the library's code.

use std::sync::LazyLock;

use symheap::DType;

pub const FORMATS: [DType; 2] = [DType::F8E4M3, DType::F8E5M2];

const SIGN: u64 = 0x80;

/// The bits of the fraction, the exponent's bias, and the bits of the largest finite value.
fn format(dtype: DType) -> (u32, u32, u64) {
    if dtype == DType::F8E4M3 { (3, 7, 0x7e) } else { (2, 15, 0x7b) }
}

pub fn largest(dtype: DType) -> f64 {
    decode(dtype, format(dtype).2)
}

pub fn decode(dtype: DType, bits: u64) -> f64 {
    let ((fraction_bits, bias, largest), magnitude) = (format(dtype), bits & !SIGN);
    let (exponent, fraction) = (magnitude >> fraction_bits, magnitude % (1 << fraction_bits));
    let significand = fraction + (u64::from(exponent > 0) << fraction_bits);
    let value = match magnitude {
        0x7c if dtype == DType::F8E5M2 => f64::INFINITY,
        _ if magnitude > largest => f64::NAN,
        _ => (significand << exponent.max(1)) as f64 / (1_u64 << (bias + fraction_bits)) as f64,
    };
    if bits & SIGN == 0 { value } else { -value }
}

/// The finite value that is nearest to a number, and the even one of two.
pub fn encode(dtype: DType, value: f64) -> u64 {
    static MIDPOINTS: LazyLock<[Vec<f64>; 2]> = LazyLock::new(|| {
        FORMATS.map(|dtype| {
            let midpoint = |bits| (decode(dtype, bits) + decode(dtype, bits + 1)) / 2.0;
            (0..format(dtype).2).map(midpoint).collect()
        })
    });
    let midpoints = &MIDPOINTS[usize::from(dtype == FORMATS[1])];
    let low = midpoints.partition_point(|&midpoint| midpoint < value.abs());
    let is_odd_tie = midpoints.get(low) == Some(&value.abs()) && low % 2 == 1;
    (low as u64 + u64::from(is_odd_tie)) | if value.is_sign_negative() { SIGN } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_formats_have_their_published_extremes_and_ties_go_to_even() {
        assert_eq!(FORMATS.map(largest), [448.0, 57344.0]);
        assert_eq!(FORMATS.map(|dtype| decode(dtype, 1)), [0.5_f64.powi(9), 0.5_f64.powi(16)]);
        let round = |value| decode(DType::F8E4M3, encode(DType::F8E4M3, value));
        assert_eq!([17.0, 19.0, -17.5, 1e9].map(round), [16.0, 20.0, -18.0, 448.0]);
    }
}
