//! Runs dispatches and combines through the raw forms, and holds every byte to the model.

use fastrand::Rng;
use symheap::{Batches, Buffer, DType, Experts, MemoryKind, RawSlice, Stream, Team, Tokens};

use super::model::{Arrival, Layer, Source, encode};

/// In all memory that a call must leave alone.
const FILLER: u8 = 0xa5;

/// On both sides of an operand, which it keeps off cache lines.
const GUARD: usize = 24;

/// Room for an operand, in the heap and out of it.
struct Place {
    heap: Buffer<u8>,
    ordinary: Vec<u64>,
    is_in_heap: bool,
    bytes: usize,
}

impl Place {
    fn new(team: &Team, bytes: usize) -> Self {
        let heap = team.with_memory(MemoryKind::Host).allocate(bytes + 2 * GUARD).unwrap();
        Self { ordinary: vec![0; heap.len().div_ceil(8)], heap, is_in_heap: false, bytes: 0 }
    }

    fn guarded(&mut self) -> &mut [u8] {
        let all = match self.is_in_heap {
            true => self.heap.as_mut_slice().unwrap(),
            // SAFETY: the words are as many bytes as the buffer has, or more.
            false => unsafe {
                std::slice::from_raw_parts_mut(self.ordinary.as_mut_ptr().cast(), self.heap.len())
            },
        };
        &mut all[..self.bytes + 2 * GUARD]
    }

    fn blank(&mut self, rng: &mut Rng, dtype: DType, len: usize) -> RawSlice {
        (self.is_in_heap, self.bytes) = (rng.bool(), len * dtype.size());
        self.spoil();
        RawSlice::new(self.guarded()[GUARD..].as_mut_ptr().cast(), len, dtype)
    }

    fn holding(&mut self, rng: &mut Rng, dtype: DType, bytes: &[u8]) -> RawSlice {
        let slice = self.blank(rng, dtype, bytes.len() / dtype.size());
        self.guarded()[GUARD..][..bytes.len()].copy_from_slice(bytes);
        slice
    }

    fn spoil(&mut self) {
        self.guarded().fill(FILLER);
    }

    fn difference(&mut self, expected: &[u8]) -> Option<isize> {
        let (found, expected) =
            (self.guarded(), [&[FILLER; GUARD], expected, &[FILLER; GUARD]].concat());
        assert_eq!(found.len(), expected.len());
        let differs =
            (*found != *expected).then(|| found.iter().zip(expected).position(|(a, b)| *a != b));
        differs.flatten().map(|at| at as isize - GUARD as isize)
    }
}

/// Whether a call is split, and what then runs between its halves.
pub type Between<'a> = Option<&'a mut dyn FnMut()>;

pub struct Rig {
    pub experts: Experts,
    layer: Layer,
    me: usize,
    /// For what ranks may choose differently: places, types of ids, and who quantises.
    rng: Rng,
    inputs: [Place; 3],
    outputs: [Place; 4],
}

impl Rig {
    pub fn new(team: &Team, layer: Layer, seed: u64) -> Self {
        let (experts, me) = (team.experts(&layer.layout()).unwrap(), team.rank().index());
        assert_eq!(experts.local(), layer.experts_of(me));
        let local = layer.experts_of(0).len();
        let rows = local * (layer.size * layer.max_tokens + layer.align);
        assert!(experts.capacity() <= rows);
        let (row, scales) = (4 * layer.hidden, 4 * layer.hidden.div_ceil(128));
        let slots = 8 * layer.max_tokens * layer.top_k;
        let inputs = [rows * row, slots, layer.max_tokens * scales].map(|it| Place::new(team, it));
        let outputs =
            [rows * row, 4 * local, rows * scales, 4 * rows].map(|it| Place::new(team, it));
        Self { experts, layer, me, rng: Rng::with_seed(seed << 8 | me as u64), inputs, outputs }
    }

    /// Either just enough rows for `arrivals`, or those that are always enough.
    fn capacity(&mut self, arrivals: &[Arrival]) -> usize {
        let needed = arrivals.last().map_or(0, |last| last.row + 1);
        assert!(needed <= self.experts.capacity(), "{:?}", self.layer);
        if self.rng.bool() { needed } else { self.experts.capacity() }
    }

    fn tokens(&mut self, own: &Source) -> Tokens<RawSlice, RawSlice, RawSlice> {
        let (layer, rng, [values, ids, scales]) = (self.layer, &mut self.rng, &mut self.inputs);
        let wide = Vec::from_iter(own.ids.iter().flat_map(|id| id.to_ne_bytes()));
        let narrow = Vec::from_iter(own.ids.iter().flat_map(|&id| (id as i32).to_ne_bytes()));
        let (id_dtype, bytes) = if rng.bool() { (DType::I64, wide) } else { (DType::I32, narrow) };
        let ids = ids.holding(rng, id_dtype, &bytes);
        let Some(format) = layer.fp8.filter(|_| rng.bool()) else {
            let values = values.holding(rng, layer.dtype, &encode(layer.dtype, &own.values));
            return Tokens::raw(values, ids);
        };
        let quantised = own.values.chunks(layer.hidden).map(|token| layer.on_the_wire(token));
        let (elements, factors): (Vec<_>, Vec<_>) = quantised.unzip();
        Tokens::raw(values.holding(rng, format, &elements.concat()), ids).scales(scales.holding(
            rng,
            DType::F32,
            &factors.concat(),
        ))
    }

    #[track_caller]
    pub fn dispatch(&mut self, sources: &[Source], between: Between<'_>) {
        let (layer, (arrivals, counts)) = (self.layer, self.layer.arrivals(sources, self.me));
        let (tokens, capacity) = (self.tokens(&sources[self.me]), self.capacity(&arrivals));
        let (dtype, rng) = (layer.fp8.unwrap_or(layer.dtype), &mut self.rng);
        let scales = layer.fp8.map_or(0, |_| layer.hidden.div_ceil(128));
        let [to_rows, to_counts, to_scales, to_sources] = &mut self.outputs;
        let rows = to_rows.blank(rng, dtype, capacity * layer.hidden);
        let mut batches = Batches::raw(rows, to_counts.blank(rng, DType::I32, counts.len()));
        batches.scales =
            Some(to_scales.blank(rng, DType::F32, capacity * scales)).filter(|_| scales > 0);
        batches.sources = Some(to_sources.blank(rng, DType::I32, capacity)).filter(|_| rng.bool());
        // SAFETY: the places outlive the calls, and nothing else uses them.
        unsafe {
            if let Some(between) = between {
                self.experts.dispatch_send_raw(&tokens, Stream::DEFAULT).unwrap();
                self.inputs.iter_mut().for_each(Place::spoil);
                between();
                self.experts.dispatch_receive_raw(&batches, Stream::DEFAULT).unwrap();
            } else {
                self.experts.dispatch_raw(&tokens, &batches, Stream::DEFAULT).unwrap();
                self.inputs.iter_mut().for_each(Place::spoil);
            }
        }
        let widths = [layer.hidden * dtype.size(), 4 * scales, 4];
        let [mut rows, mut scales, mut origins] =
            widths.map(|width| vec![FILLER; capacity * width]);
        for &Arrival { row, rank, token, slot, .. } in &arrivals {
            let (elements, factors) = layer.on_the_wire(layer.token(&sources[rank], token));
            set_row(&mut rows, row, &elements);
            set_row(&mut scales, row, &factors);
            if batches.sources.is_some() {
                let origin = (rank * layer.max_tokens + token) * layer.top_k + slot;
                set_row(&mut origins, row, &(origin as i32).to_ne_bytes());
            }
        }
        let grouped = self.experts.local().zip(self.experts.groups(&counts));
        let grouped = grouped.flat_map(|(expert, rows)| rows.map(move |row| (expert, row)));
        assert!(grouped.eq(arrivals.iter().map(|it| (it.expert, it.row))), "{layer:?}");
        let counts = counts.iter().flat_map(|count| count.to_ne_bytes()).collect();
        let expected =
            [("rows", rows), ("counts", counts), ("scales", scales), ("sources", origins)];
        for (place, (what, bytes)) in self.outputs.iter_mut().zip(expected) {
            assert_eq!(place.difference(&bytes), None, "a wrong byte of the {what}: {layer:?}");
        }
    }

    /// After a dispatch of `sources`. Each `pass` has other results.
    #[track_caller]
    pub fn combine(&mut self, sources: &[Source], pass: usize, between: Between<'_>) {
        let (layer, (arrivals, _)) = (self.layer, self.layer.arrivals(sources, self.me));
        let mut results =
            vec![FILLER; self.capacity(&arrivals) * layer.hidden * layer.dtype.size()];
        for &Arrival { row, expert, rank, token, .. } in &arrivals {
            let result = layer.result(layer.token(&sources[rank], token), expert, pass);
            set_row(&mut results, row, &encode(layer.dtype, &result));
        }
        let (own, rng) = (&sources[self.me], &mut self.rng);
        let rows = self.inputs[0].holding(rng, layer.dtype, &results);
        let weights = self.inputs[1].holding(rng, DType::F32, &encode(DType::F32, &own.weights));
        let output = self.outputs[0].blank(rng, layer.dtype, own.values.len());
        // SAFETY: the places outlive the calls, and nothing else uses them.
        unsafe {
            if let Some(between) = between {
                self.experts.combine_send_raw(rows, Stream::DEFAULT).unwrap();
                self.inputs[0].spoil();
                between();
                self.experts.combine_receive_raw(weights, output, Stream::DEFAULT).unwrap();
            } else {
                self.experts.combine_raw(rows, weights, output, Stream::DEFAULT).unwrap();
                self.inputs[0].spoil();
            }
        }
        let difference = self.outputs[0].difference(&layer.combined(own, pass));
        assert_eq!(difference, None, "a wrong byte of the sums: {layer:?}");
    }

    /// A dispatch, whole or split, and up to two combines. `same_on_all` chooses.
    #[track_caller]
    pub fn round(&mut self, sources: &[Source], same_on_all: &mut Rng, between: &mut dyn FnMut()) {
        self.dispatch(sources, if same_on_all.bool() { Some(between) } else { None });
        for pass in 0..same_on_all.choice([0, 1, 1, 1, 2]).unwrap() {
            self.combine(sources, pass, if same_on_all.bool() { Some(between) } else { None });
        }
    }
}

fn set_row(matrix: &mut [u8], row: usize, bytes: &[u8]) {
    matrix[row * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
}

/// Checks so many random `layers`, each with every kind of routing.
pub fn check_random_layers(team: &Team, layers: u64) {
    use super::model::Routing::*;
    for seed in (0..layers).map(|layer| 1000 * team.size() as u64 + layer) {
        let rng = &mut Rng::with_seed(seed);
        let layer = Layer::random(team.size(), rng);
        let mut rig = Rig::new(team, layer, seed);
        let (expert, rank) = (rng.usize(..layer.experts), rng.usize(..layer.size));
        for routing in [Ragged, Full, AllTo(expert), OnlyFrom(rank), Nowhere, Ragged] {
            rig.round(&layer.sources(routing, rng.u64(..)), rng, &mut || ());
        }
    }
}
