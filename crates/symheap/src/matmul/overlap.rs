//! Finds an output of a fused op that shares memory with another of its buffers.

use symheap_core::DType;
use symheap_matmul::{Layout, Matrix};
use symheap_ops::{Product, Scales};

/// Some runs of bytes at even distances.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Area {
    start: usize,
    stride: usize,
    width: usize,
    lines: usize,
}

impl Area {
    pub fn new(start: usize, dtype: DType, (lines, cols): (usize, usize), stride: usize) -> Self {
        Self { start, stride: stride * dtype.size(), width: cols * dtype.size(), lines }
    }

    /// A packed matrix has none: its memory is the library's.
    pub fn of(matrix: Matrix) -> Option<Self> {
        let (shape, stride) = match matrix.col_stride {
            1 => ((matrix.rows, matrix.cols), matrix.row_stride),
            stride => ((matrix.cols, matrix.rows), stride),
        };
        matches!(matrix.layout, Layout::Strided)
            .then(|| Self::new(matrix.data as usize, matrix.dtype, shape, stride))
    }

    /// Different columns of one wider matrix do not overlap.
    fn overlaps(self, other: Self) -> bool {
        let (first, second) = (self.min(other), self.max(other));
        let end = first.start + first.lines.saturating_sub(1) * first.stride + first.width;
        let is_beside = || {
            let column = (second.start - first.start) % first.stride.max(1);
            first.stride == second.stride
                && column >= first.width
                && column + second.width <= first.stride
        };
        [first, second].iter().all(|it| it.lines * it.width > 0)
            && second.start < end
            && !is_beside()
    }
}

/// `products` multiply `rows` of A, and their biases hold `dtype`.
pub fn check_apart(
    outputs: impl Iterator<Item = Area> + Clone,
    input: Matrix,
    (products, rows, dtype): (&[Product], usize, DType),
) -> Result<(), String> {
    let read_by = |product: &Product| {
        let n = product.weights.cols;
        let list = |Scales { address, is_per_line }, lines| {
            Area::new(address, DType::F32, (1, if is_per_line { lines } else { 1 }), 0)
        };
        let scales = product.scales.map(|[a, b]| [list(a, rows), list(b, n)]);
        let bias = product.bias.map(|bias| Area::new(bias, dtype, (1, n), 0));
        scales.into_iter().flatten().chain(bias).chain(Area::of(product.weights))
    };
    let inputs = products.iter().flat_map(read_by).chain(Area::of(input));
    for (index, output) in outputs.clone().enumerate() {
        if outputs.clone().take(index).chain(inputs.clone()).any(|other| output.overlaps(other)) {
            return Err("an output overlaps an input or another output".to_owned());
        }
    }
    Ok(())
}
