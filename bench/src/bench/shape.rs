//! The shape of one rank's matmul.

use std::fmt;
use std::str::FromStr;

const LONGEST_SIDE: usize = 1 << 24;
pub const MOST_ELEMENTS: usize = 1 << 34;

/// `C[m × n] = A[m × k] × B[k × n]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl Shape {
    pub fn flops(self) -> f64 {
        2.0 * self.m as f64 * self.n as f64 * self.k as f64
    }
}

impl FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let sides: Option<Vec<usize>> =
            text.split(['x', 'X', '×']).map(|side| side.trim().parse().ok()).collect();
        let Some(&[m, n, k]) = sides.as_deref() else {
            return Err("use MxNxK, such as 1024x1536x768".to_owned());
        };
        if ![m, n, k].iter().all(|side| (1..=LONGEST_SIDE).contains(side)) {
            return Err(format!("use sides from 1 to {LONGEST_SIDE}"));
        }
        if (m * k).max(k * n).max(m * n) > MOST_ELEMENTS {
            return Err(format!("use matrices of at most {MOST_ELEMENTS} elements"));
        }
        Ok(Self { m, n, k })
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}", self.m, self.n, self.k)
    }
}
