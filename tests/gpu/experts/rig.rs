//! One rank's experts, and its buffers on the GPU.

use std::cell::RefCell;

use symheap::{
    Batches, DType, DeviceMemory, Experts, RawSlice, Result, Stream, Team, Tokens, World,
};

use super::case::{Case, bytes};

/// What outputs hold before a call.
const UNWRITTEN: u8 = 0xa5;

/// The bytes around it must stay as they are.
pub struct Array {
    memory: RefCell<DeviceMemory>,
    start: usize,
    dtype: DType,
    pub len: usize,
}

impl Array {
    const MARGIN: usize = 64;

    /// One that `is_skewed` is aligned only to its elements.
    fn new(world: &World, dtype: DType, len: usize, is_skewed: bool) -> Self {
        let start = if is_skewed { dtype.size() } else { 0 };
        let memory = world.gpu().unwrap().allocate(start + len * dtype.size() + Self::MARGIN);
        Self { memory: memory.unwrap().into(), start, dtype, len }
    }

    pub fn raw(&self) -> RawSlice {
        let address = self.memory.borrow().as_ptr().wrapping_byte_add(self.start);
        RawSlice::new(address, self.len, self.dtype)
    }

    /// All of its memory, with some runs of bytes at their elements.
    fn image(&self, runs: impl IntoIterator<Item = (usize, Vec<u8>)>) -> Vec<u8> {
        let mut image = vec![UNWRITTEN; self.memory.borrow().bytes()];
        for (element, run) in runs {
            image[self.start + element * self.dtype.size()..][..run.len()].copy_from_slice(&run);
        }
        image
    }

    fn write(&self, runs: impl IntoIterator<Item = (usize, Vec<u8>)>) {
        let image = self.image(runs);
        self.memory.borrow_mut().write(0, &image).unwrap();
    }

    /// Changes one integer.
    pub fn set(&self, index: usize, value: i64) {
        let (size, memory) = (self.dtype.size(), &mut self.memory.borrow_mut());
        memory.write(self.start + index * size, &value.to_le_bytes()[..size]).unwrap();
    }

    /// The first byte that differs.
    fn compare(&self, runs: impl IntoIterator<Item = (usize, Vec<u8>)>) -> Option<(usize, u8, u8)> {
        let expected = self.image(runs);
        let mut found = vec![0_u8; expected.len()];
        self.memory.borrow().read(0, &mut found).unwrap();
        let at = found.iter().zip(&expected).position(|(found, expected)| found != expected)?;
        Some((at, found[at], expected[at]))
    }
}

/// Odd ranks have skewed buffers and i64 ids. With FP8, rank 2 quantises its tokens itself.
pub struct Rig {
    pub case: Case,
    pub team: Team,
    pub experts: Experts,
    values: Array,
    own_scales: Option<Array>,
    pub ids: Array,
    pub rows: Array,
    scales: Array,
    counts: Array,
    sources: Array,
    pub results: Array,
    weights: Array,
    output: Array,
}

impl Rig {
    /// Collective over `team`. The inputs are those of round 0.
    pub fn new(world: &World, team: &Team, case: Case) -> Self {
        Self::of(world, team, case, team.experts(&case.layout()).unwrap())
    }

    /// Other buffers for experts of that case's layout.
    pub fn of(world: &World, team: &Team, case: Case, experts: Experts) -> Self {
        let me = team.rank().index();
        let (tokens, capacity, is_odd) = (case.tokens(me), experts.capacity(), me % 2 == 1);
        let array = |dtype, len| Array::new(world, dtype, len, is_odd);
        let quantised = case.fp8.filter(|_| me == 2);
        let rig = Self {
            values: array(quantised.unwrap_or(case.dtype), tokens * case.hidden),
            own_scales: quantised.map(|_| array(DType::F32, tokens * case.scales())),
            ids: array(if is_odd { DType::I64 } else { DType::I32 }, tokens * case.top_k),
            rows: array(case.fp8.unwrap_or(case.dtype), capacity * case.hidden),
            scales: array(DType::F32, capacity * case.scales()),
            counts: array(DType::I32, experts.local().len()),
            sources: array(DType::I32, capacity),
            results: array(case.dtype, capacity * case.hidden),
            weights: array(DType::F32, tokens * case.top_k),
            output: array(case.dtype, tokens * case.hidden),
            case,
            team: team.clone(),
            experts,
        };
        rig.load(0);
        rig
    }

    fn me(&self) -> usize {
        self.team.rank().index()
    }

    /// One run of each of this rank's tokens' bytes.
    fn by_token(&self, bytes: impl Fn(usize) -> Vec<u8>) -> [(usize, Vec<u8>); 1] {
        [(0, (0..self.case.tokens(self.me())).flat_map(bytes).collect())]
    }

    /// The results are written in advance, where the dispatch must put their tokens.
    pub fn load(&self, round: usize) {
        let (case, me, id_bytes) = (self.case, self.me(), self.ids.dtype.size());
        match &self.own_scales {
            None => {
                self.values.write(self.by_token(|it| bytes(case.dtype, case.token(round, me, it))))
            }
            Some(scales) => {
                self.values.write(self.by_token(|it| case.dispatched(round, me, it).0));
                scales.write(self.by_token(|it| case.dispatched(round, me, it).1));
            }
        }
        let narrow = |id: i64| id.to_le_bytes().into_iter().take(id_bytes);
        self.ids.write(
            self.by_token(|it| case.ids(round, me, it).into_iter().flat_map(narrow).collect()),
        );
        self.weights.write(self.by_token(|it| bytes(DType::F32, case.weights(round, me, it))));
        self.results.write(case.rows(round, self.experts.local()).into_iter().map(|row| {
            let result = case.result(round, row.expert, row.rank, row.token);
            (row.index * case.hidden, bytes(case.dtype, result))
        }));
        for output in [&self.rows, &self.scales, &self.counts, &self.sources, &self.output] {
            output.write([]);
        }
    }

    /// Spoils what the send halves have read.
    pub fn clear_inputs(&self) {
        [&self.values, &self.ids].into_iter().chain(&self.own_scales).for_each(|it| it.write([]));
    }

    /// Leaves the batches and the results so many rows.
    pub fn shorten(&mut self, rows: usize) {
        (self.rows.len, self.results.len) = (rows * self.case.hidden, rows * self.case.hidden);
        (self.scales.len, self.sources.len) = (rows * self.case.scales(), rows);
    }

    /// Each test keeps its rigs until it has waited for the stream.
    pub fn queue(&self, steps: &[Step], stream: Stream) -> Result<()> {
        let mut tokens = Tokens::raw(self.values.raw(), self.ids.raw());
        tokens.scales = self.own_scales.as_ref().map(Array::raw);
        let mut batches =
            Batches::raw(self.rows.raw(), self.counts.raw()).sources(self.sources.raw());
        batches.scales = self.case.fp8.map(|_| self.scales.raw());
        let [results, weights, output] =
            [&self.results, &self.weights, &self.output].map(Array::raw);
        // SAFETY: as above.
        steps.iter().try_for_each(|step| unsafe {
            match step {
                Step::Dispatch => self.experts.dispatch_raw(&tokens, &batches, stream),
                Step::DispatchSend => self.experts.dispatch_send_raw(&tokens, stream),
                Step::DispatchReceive => self.experts.dispatch_receive_raw(&batches, stream),
                Step::Combine => self.experts.combine_raw(results, weights, output, stream),
                Step::CombineSend => self.experts.combine_send_raw(results, stream),
                Step::CombineReceive => self.experts.combine_receive_raw(weights, output, stream),
            }
        })
    }

    pub fn run(&self, steps: &[Step]) -> Result<()> {
        let queued = self.queue(steps, Stream::DEFAULT);
        self.team.synchronize(Stream::DEFAULT).and(queued)
    }

    #[track_caller]
    pub fn assert_dispatched(&self, round: usize) {
        let (case, word) = (self.case, |value: usize| (value as i32).to_le_bytes().to_vec());
        let rows = case.rows(round, self.experts.local());
        let count = |expert| word(rows.iter().filter(|row| row.expert == expert).count());
        let counts = self.experts.local().map(count).enumerate();
        assert_eq!(self.counts.compare(counts), None, "counts of {case:?}");
        let sources = rows.iter().map(|row| {
            (row.index, word((row.rank * case.max_tokens + row.token) * case.top_k + row.slot))
        });
        assert_eq!(self.sources.compare(sources), None, "sources of {case:?}");
        let (values, scales): (Vec<_>, Vec<_>) = (rows.iter())
            .map(|row| {
                let (values, scales) = case.dispatched(round, row.rank, row.token);
                ((row.index * case.hidden, values), (row.index * case.scales(), scales))
            })
            .unzip();
        assert_eq!(self.scales.compare(scales), None, "scales of {case:?}");
        assert_eq!(self.rows.compare(values), None, "rows of {case:?}");
    }

    #[track_caller]
    pub fn assert_has(&self, round: usize) {
        self.assert_dispatched(round);
        let sums = self.by_token(|it| bytes(self.case.dtype, self.case.sum(round, self.me(), it)));
        assert_eq!(self.output.compare(sums), None, "sums of {:?}", self.case);
    }

    #[track_caller]
    pub fn assert_no_row_was_written(&self) {
        assert_eq!([&self.rows, &self.sources].map(|it| it.compare([])), [None; 2]);
    }
}

#[derive(Clone, Copy)]
pub enum Step {
    Dispatch,
    DispatchSend,
    DispatchReceive,
    Combine,
    CombineSend,
    CombineReceive,
}
