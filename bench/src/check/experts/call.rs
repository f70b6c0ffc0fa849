//! Makes one rank's dispatch and combine in any form.

use symheap::{Batches, Bf16, DType, Experts, F8E4M3, F16, Output, Result, Team, Tokens};

use super::case::{Arrivals, Case};
use crate::check::bits::{Bits, mask, poison};
use crate::check::graphs;
use crate::check::memory::{Array, Form, Memory, Store};
use crate::check::untyped::Untyped;

/// How one exchange is made.
#[derive(Clone, Copy, Debug)]
pub struct Manner {
    /// Whether each call is split into its halves.
    pub in_halves: bool,
    /// Whether this rank quantises its tokens itself.
    pub is_quantised: bool,
    /// `I32` or `I64`.
    pub id_type: DType,
    pub wants_sources: bool,
}

pub struct Arrays {
    pub tokens: Box<dyn Untyped>,
    ids: Box<dyn Untyped>,
    token_scales: Option<Array<f32>>,
    pub rows: Box<dyn Untyped>,
    pub counts: Array<i32>,
    pub scales: Option<Array<f32>>,
    pub sources: Option<Array<i32>>,
    pub results: Box<dyn Untyped>,
    weights: Array<f32>,
    pub output: Box<dyn Untyped>,
    manner: Manner,
}

/// A dispatch and a combine in a form that is not raw.
type Typed = fn(&mut Arrays, &Experts, &Memory) -> Result<()>;

/// A few of the combinations of types, since each takes time to compile. The rest are called raw.
pub fn typed_form(case: &Case, manner: Manner) -> Option<Typed> {
    match (case.shape.dtype, case.shape.fp8, manner.is_quantised, manner.id_type) {
        (DType::F32, None, _, DType::I32) => Some(Arrays::call_typed::<f32, f32, i32>),
        (DType::F16, None, _, DType::I64) => Some(Arrays::call_typed::<F16, F16, i64>),
        (DType::Bf16, None, _, DType::I32) => Some(Arrays::call_typed::<Bf16, Bf16, i32>),
        (DType::Bf16, Some(DType::F8E4M3), false, DType::I64) => {
            Some(Arrays::call_typed::<Bf16, F8E4M3, i64>)
        }
        _ => None,
    }
}

impl Arrays {
    /// No rank has more than `most_rows` for its experts.
    pub fn new(
        case: &Case,
        (expected, most_rows): (&Arrivals, usize),
        manner: Manner,
        memory: &mut Memory,
    ) -> Result<Self> {
        let (shape, me) = (case.shape, memory.team.rank().index());
        let (tokens, token_scales) = case.tokens(me, manner.is_quantised);
        let row_type = shape.fp8.unwrap_or(shape.dtype);
        let token_type = if manner.is_quantised { row_type } else { shape.dtype };
        let ids = case.ids(me).iter().map(|id| id.cast_unsigned() & mask(manner.id_type));
        let [most_tokens, most_rows] =
            [shape.max_tokens, most_rows].map(|it| Some(it * shape.hidden));
        let blank = |dtype, like: &[u64]| vec![poison(dtype); like.len()];
        Ok(Self {
            // With FP8, ranks may differ in their tokens' type, which no allocation of all may.
            tokens: memory.untyped(
                token_type,
                &tokens,
                most_tokens.filter(|_| shape.fp8.is_none()),
            )?,
            rows: memory.untyped(row_type, &blank(row_type, &expected.rows), most_rows)?,
            results: memory.untyped(shape.dtype, &expected.results, most_rows)?,
            output: memory.untyped(shape.dtype, &blank(shape.dtype, &tokens), most_tokens)?,
            ids: memory.untyped(manner.id_type, &Vec::from_iter(ids), None)?,
            counts: memory.local(&vec![poison(DType::I32); expected.groups.len()])?,
            weights: memory.local(&case.weights(me))?,
            token_scales: manner.is_quantised.then(|| memory.local(&token_scales)).transpose()?,
            scales: shape
                .fp8
                .map(|_| memory.local(&blank(DType::F32, &expected.scales)))
                .transpose()?,
            sources: (manner.wants_sources)
                .then(|| memory.local(&blank(DType::I32, &expected.sources)))
                .transpose()?,
            manner,
        })
    }

    fn call_typed<T: Bits, R: Bits, I: Bits>(
        &mut self,
        experts: &Experts,
        memory: &Memory,
    ) -> Result<()> {
        match memory.form {
            Form::Started => self.call_started::<T, R, I>(experts),
            _ => self.call_blocking::<T, R, I>(experts, &memory.team),
        }
    }

    fn call_blocking<T: Bits, R: Bits, I: Bits>(
        &mut self,
        experts: &Experts,
        team: &Team,
    ) -> Result<()> {
        let (values, results) = (self.tokens.typed::<T>(), self.results.typed::<T>());
        let (ids, weights) = (self.ids.typed::<I>().input()?, self.weights.input()?);
        let mut output = self.output.typed::<T>().output()?;
        let no_scales: Box<dyn Output<f32>> = Box::new(Vec::new());
        let mut batches =
            Batches::new(self.rows.typed::<R>().output()?, self.counts.output()?).scales(no_scales);
        batches.scales = self.scales.as_mut().map(Array::output).transpose()?;
        batches.sources = self.sources.as_mut().map(Array::output).transpose()?;
        if !self.manner.in_halves {
            experts.dispatch(&Tokens::new(values.input()?, ids), &mut batches)?;
            return experts.combine(&results.input()?, &weights, &mut output);
        }
        // A send is done with its input, and other calls may come before the receive.
        experts.dispatch_send(&Tokens::new(values.input()?, ids))?;
        values.clear().and_then(|()| team.barrier())?;
        experts.dispatch_receive(&mut batches)?;
        experts.combine_send(&results.input()?)?;
        results.clear()?;
        experts.combine_receive(&weights, &mut output)
    }

    fn call_started<T: Bits, R: Bits, I: Bits>(&mut self, experts: &Experts) -> Result<()> {
        let (values, rows) = (self.tokens.typed::<T>(), self.rows.typed::<R>());
        let (results, output) = (self.results.typed::<T>(), self.output.typed::<T>());
        let tokens = Tokens::new(values.lend(), self.ids.typed::<I>().lend());
        let no_scales: Box<dyn Store<f32>> = Box::new(Vec::new());
        let mut batches = Batches::new(rows.lend(), self.counts.lend()).scales(no_scales);
        batches.scales = self.scales.as_mut().map(Array::lend);
        batches.sources = self.sources.as_mut().map(Array::lend);
        let dispatch = experts.start_dispatch(tokens, batches);
        let combine = experts.start_combine(results.lend(), self.weights.lend(), output.lend());
        let ((tokens, batches), combined) = (dispatch.wait()?, combine.wait()?);
        values.restore(tokens.values);
        rows.restore(batches.rows);
        self.counts.restore(batches.counts);
        self.scales.iter_mut().zip(batches.scales).for_each(|(array, it)| array.restore(it));
        self.sources.iter_mut().zip(batches.sources).for_each(|(array, it)| array.restore(it));
        results.restore(combined.0);
        output.restore(combined.2);
        Ok(())
    }

    pub fn call_raw(&mut self, experts: &Experts, memory: &Memory) -> Result<()> {
        let tokens = Tokens::raw(self.tokens.raw(), self.ids.raw());
        let tokens =
            self.token_scales.iter_mut().fold(tokens, |it, scales| it.scales(scales.raw()));
        let batches = Batches::raw(self.rows.raw(), self.counts.raw());
        let batches = self.scales.iter_mut().fold(batches, |it, scales| it.scales(scales.raw()));
        let batches =
            self.sources.iter_mut().fold(batches, |it, sources| it.sources(sources.raw()));
        let (results, weights, output) =
            (self.results.raw(), self.weights.raw(), self.output.raw());
        let (stream, in_halves) = (memory.stream, self.manner.in_halves);
        // SAFETY: the arrays are apart, and ours alone until the calls have run.
        let queue = || unsafe {
            if in_halves {
                experts.dispatch_send_raw(&tokens, stream)?;
                experts.dispatch_receive_raw(&batches, stream)?;
                experts.combine_send_raw(results, stream)?;
                return experts.combine_receive_raw(weights, output, stream);
            }
            experts.dispatch_raw(&tokens, &batches, stream)?;
            experts.combine_raw(results, weights, output, stream)
        };
        let mut outputs = vec![&mut *self.rows, &mut self.counts, &mut *self.output];
        outputs.extend(self.scales.iter_mut().map(|it| it as &mut dyn Untyped));
        outputs.extend(self.sources.iter_mut().map(|it| it as &mut dyn Untyped));
        // Another routing, whose rows are sure to fit: no token goes to an odd expert.
        let none = mask(self.manner.id_type);
        graphs::run(
            memory,
            &queue,
            (&mut *self.ids, &|id| if id % 2 == 1 { none } else { id }),
            outputs,
        )
    }
}
