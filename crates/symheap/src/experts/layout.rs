//! What the members of a team must agree on about their experts.

use symheap_core::{DType, Error, MemoryKind, Result};
use symheap_ops::Session;
use symheap_ops::experts::{MOST_TOP_K, Shape};

use crate::Team;

const OPERATION: &str = "a layout of experts";

/// These keep a workspace's bytes from overflowing, and rows and slots within an `i32`.
const MOST_EXPERTS: usize = 1 << 20;
const MOST_HIDDEN: usize = 1 << 24;
const MOST_ALIGN: usize = 1 << 16;
const MOST_ROWS: usize = i32::MAX as usize;

/// The shape of a mixture-of-experts layer, for [`Team::experts`]. All ranks give the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct ExpertLayout {
    experts: usize,
    top_k: usize,
    hidden: usize,
    max_tokens: usize,
    dtype: DType,
    fp8: Option<DType>,
    align: usize,
    is_padded: bool,
}

impl ExpertLayout {
    /// `experts` on all ranks together, of which a token names `top_k`, at most 32. A token has
    /// `hidden` elements of f32, f16 or bf16, and a rank dispatches at most `max_tokens` at once.
    pub fn new(
        experts: usize,
        top_k: usize,
        hidden: usize,
        max_tokens: usize,
        dtype: DType,
    ) -> Self {
        Self { experts, top_k, hidden, max_tokens, dtype, fp8: None, align: 1, is_padded: false }
    }

    /// Dispatches tokens in an FP8 `format`, with an f32 scale for each 128 elements of a token and
    /// one for the rest. An element stands for its value times its scale. Results are still combined
    /// in the layout's dtype.
    ///
    /// Tokens that come [with scales](super::Tokens::scales) are moved as they are. Others are
    /// quantised as they are sent: a block's scale is its greatest magnitude over the format's, and
    /// at least [`f32::MIN_POSITIVE`], and its elements are divided by that and rounded to nearest.
    pub fn fp8(self, format: DType) -> Self {
        Self { fp8: Some(format), ..self }
    }

    /// Starts each expert's group at a multiple of `rows`, as a grouped matmul's tiles may need.
    pub fn align(self, rows: usize) -> Self {
        Self { align: rows, ..self }
    }

    /// Gives each expert room for `max_tokens` from every rank. The rows are then a tensor
    /// `[local experts, ranks × max_tokens, hidden]`, with its middle dimension rounded up to any
    /// [alignment](Self::align). Its groups start where they do whatever the counts.
    pub fn padded(self) -> Self {
        Self { is_padded: true, ..self }
    }

    /// Checks the layout, and that all members have the same. An error is one on all of them.
    pub(super) fn agree(&self, team: &Team, session: &mut Session) -> Result<Shape> {
        let shape = self.check(team.size(), session.sequence() + 1);
        let shape = shape.map_err(|reason| team.refusal(OPERATION, reason));
        let shape = shape.and_then(|shape| team.device_if_used().map(|_| shape));
        let fields = self.fields(team.memory_kind());
        let card = shape.clone().map(|_| fields.map(|(_, word, _)| word as u64).to_vec());
        let cards = team.gather_cards(session, card)?;
        for (index, (field, _, show)) in fields.into_iter().enumerate() {
            if let Some(member) = cards.iter().position(|card| card[index] != cards[0][index]) {
                let side = |it: usize| (team.group().rank_of(it), show(cards[it][index] as usize));
                return Err(Error::mismatch(OPERATION, field, [side(0), side(member)]));
            }
        }
        shape
    }

    fn fields(&self, memory: MemoryKind) -> [Field; 9] {
        let number = |word: usize| word.to_string();
        let dtype = |word: usize| DType::ALL.get(word).map_or("none", |it| it.name()).to_owned();
        [
            ("number of experts", self.experts, number),
            ("top-k", self.top_k, number),
            ("hidden size", self.hidden, number),
            ("most tokens", self.max_tokens, number),
            ("dtype", self.dtype as usize, dtype),
            ("FP8 format", self.fp8.map_or(usize::MAX, |format| format as usize), dtype),
            ("alignment", self.align, number),
            ("groups", self.is_padded.into(), |word| ["packed", "padded"][word].to_owned()),
            ("memory", (memory == MemoryKind::Host).into(), |word| ["device", "host"][word].into()),
        ]
    }

    fn check(&self, size: usize, id: u64) -> Result<Shape, String> {
        let Self { experts, top_k, hidden, max_tokens, dtype, fp8, align, is_padded } = *self;
        let within = |what: &str, value: usize, most: usize| match (1..=most).contains(&value) {
            true => Ok(()),
            false => Err(format!("{what} is {value}; use 1 to {most}")),
        };
        within("the number of experts", experts, MOST_EXPERTS)?;
        within("top-k", top_k, MOST_TOP_K)?;
        within("the hidden size", hidden, MOST_HIDDEN)?;
        within("the most tokens", max_tokens, MOST_ROWS / (size * top_k))?;
        within("the alignment", align, MOST_ALIGN)?;
        if !matches!(dtype, DType::F32 | DType::F16 | DType::Bf16) {
            return Err(format!("its dtype is {dtype}; use f32, f16 or bf16"));
        }
        if let Some(format) = fp8.filter(|format| !format.is_fp8()) {
            return Err(format!("its FP8 format is {format}; use f8e4m3 or f8e5m2"));
        }
        let shape =
            Shape { size, experts, top_k, hidden, max_tokens, dtype, fp8, align, is_padded, id };
        match shape.capacity(0) {
            0..=MOST_ROWS => Ok(shape),
            rows => Err(format!("a rank may need {rows} rows, over 2^31 - 1; use fewer tokens")),
        }
    }
}

/// A name, a value, and how to show one.
type Field = (&'static str, usize, fn(usize) -> String);
