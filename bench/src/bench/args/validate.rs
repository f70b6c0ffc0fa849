//! Which flags of `symheap bench` go together.

use symheap::{Algorithm, DType, Op, World};
use symheap_ops::experts::MOST_TOP_K;

use super::{Args, Setting};
use crate::bench::operation::Operation;
use crate::bench::routing::Routing;
use crate::bench::shape::MOST_ELEMENTS;
use crate::stop::Stop;

impl Args {
    /// Refuses flags that make no sense together, or on this many ranks.
    pub fn validate(&self, ranks: usize) -> Result<(), Stop> {
        let each = |&operation| self.validate_for(operation, ranks);
        // The flags come first: a sweep from 0 would never end.
        let checked =
            self.validate_flags().and_then(|()| self.operations.iter().try_for_each(each));
        checked.map_err(Stop::Usage)
    }

    /// Refuses what needs a GPU, if the ranks have none.
    pub fn validate_driver(&self, world: &World) -> Result<(), Stop> {
        if world.gpu().is_none() && self.algorithm == Some(Algorithm::CopyEngine) {
            let reason = "copy-engine is for GPUs, and the driver is host: use pull or staged";
            return Err(Stop::Usage(reason.to_owned()));
        }
        Ok(())
    }

    fn validate_flags(&self) -> Result<(), String> {
        let Self { op, dtype, .. } = self;
        let any = |is_so: fn(Operation) -> bool| self.operations.iter().copied().any(is_so);
        let has_sizes = self.sweep().is_some() || !self.sizes.is_empty();
        let routes = |it| it == Operation::DispatchCombine;
        let shapes: [Setting; 4] = [
            ("tokens", Operation::has_tokens, self.tokens.first().map(|&it| it.into())),
            ("hidden", Operation::has_tokens, self.hidden.map(Into::into)),
            ("top-k", routes, self.top_k.map(Into::into)),
            ("experts", routes, self.experts.map(Into::into)),
        ];
        for (flag, takers, value) in self.settings().into_iter().chain(shapes) {
            if value.is_some() && !any(takers) {
                let takers = Operation::ALL.iter().filter(|&&it| takers(it)).map(|it| it.name());
                let names = Vec::from_iter(takers).join(", ");
                let flag = flag.replace('_', "-");
                return Err(format!("--{flag} is for {names}: leave it out"));
            }
        }
        Err(match self.sweep() {
            Some((0, ..)) => "a sweep cannot grow from 0: use -b 1 or more".to_owned(),
            Some((first, last, _)) if first > last => {
                format!("-b is {first} bytes, above the {last} of -e: lower -b or raise -e")
            }
            _ if dtype.is_fp8() => format!("{dtype} is not timed: it moves as --dtype u8 does"),
            _ if !op.supports(*dtype) => {
                format!("--op {op} is for integers, not {dtype}: use a type such as --dtype u32")
            }
            _ if *op != Op::Sum && !any(Operation::reduces) => {
                format!("--op {op} is for all-reduce, reduce-scatter and reduce: leave it out")
            }
            _ if !self.shapes.is_empty() && !any(Operation::is_matmul) => {
                "--shape is for the matmuls: use --sizes for the other operations".to_owned()
            }
            _ if has_sizes && any(Operation::is_matmul) && !any(Operation::is_sized) => {
                "a matmul has no size in bytes: use --shape MxNxK".to_owned()
            }
            _ if has_sizes && any(Operation::has_tokens) && !any(Operation::is_sized) => {
                "tokens have no size in bytes: use --tokens and --hidden".to_owned()
            }
            _ if self.fp8.is_some() && self.algorithm == Some(Algorithm::CopyEngine) => {
                "the copy-engine algorithm has no FP8: use --algorithm pull or staged".to_owned()
            }
            _ => return Ok(()),
        })
    }

    fn validate_for(&self, operation: Operation, ranks: usize) -> Result<(), String> {
        let (dtype, offered) = (self.dtype, operation.algorithms());
        let least = dtype.size() * if operation.is_sharded() { ranks } else { 1 };
        let most_tokens = self.tokens(operation).iter().copied().max().unwrap_or(0);
        let Routing { hidden, top_k, experts, .. } = self.routing(most_tokens);
        let is_routed = operation == Operation::DispatchCombine;
        let elements = most_tokens * hidden * if is_routed { top_k } else { 1 };
        Err(match self.algorithm {
            Some(_) if offered.is_empty() => {
                format!("{operation} has no choice of algorithm: leave --algorithm out")
            }
            Some(algorithm) if !offered.contains(&algorithm) => {
                let names: Vec<_> = offered.iter().map(|offer| offer.name()).collect();
                format!("{operation} has no {algorithm} algorithm: use one of {}", names.join(", "))
            }
            _ if operation.is_sized()
                && self.sizes(operation).iter().all(|&bytes| bytes < least) =>
            {
                format!(
                    "{operation} would skip every size: a whole {dtype} for each rank takes {least} bytes"
                )
            }
            _ if self.sizes(operation).iter().any(|&bytes| bytes > operation.most_bytes()) => {
                format!(
                    "{operation} takes at most {} bytes: use put for more",
                    operation.most_bytes()
                )
            }
            _ if operation.is_pairwise() && ranks < 2 => {
                format!("{operation} runs between two ranks, and there is one: use -n 2")
            }
            _ if is_routed && top_k > MOST_TOP_K => {
                format!("a token goes to at most {MOST_TOP_K} experts: lower --top-k")
            }
            _ if is_routed && top_k > experts => {
                format!("a token cannot go to {top_k} of {experts} experts: lower --top-k")
            }
            _ if operation.has_tokens() && elements > MOST_ELEMENTS => {
                format!("{operation} would move {elements} elements: use at most {MOST_ELEMENTS}")
            }
            _ if operation.is_fused()
                && !matches!(dtype, DType::F32 | DType::F16 | DType::Bf16) =>
            {
                format!("{operation} has no {dtype}: use --dtype f32, f16 or bf16")
            }
            _ => return Ok(()),
        })
    }
}
