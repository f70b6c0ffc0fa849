//! The layer on one rank, which has some of the tokens and some of the experts.

use symheap::{Batches, DType, ExpertLayout, Experts, Result, Team, Tokens};

use crate::model::{Expert, HIDDEN, Model};

pub struct ParallelLayer<'a> {
    model: &'a Model,
    exchange: Experts,
    own_experts: Vec<Expert>,
    /// The tokens that came for this rank's experts, and how many for each.
    batches: Batches<Vec<f32>, Vec<i32>>,
}

impl<'a> ParallelLayer<'a> {
    /// All ranks call it. None will have more than `max_tokens` in a pass.
    pub fn new(team: &Team, model: &'a Model, max_tokens: usize) -> Result<Self> {
        let layout = ExpertLayout::new(model.experts, model.top_k, HIDDEN, max_tokens, DType::F32);
        let exchange = team.experts(&layout)?;
        let own_experts: Vec<_> = exchange.local().map(|id| model.expert(id)).collect();
        // `capacity` rows are enough however the router chooses.
        let batches =
            Batches::new(vec![0.0; exchange.capacity() * HIDDEN], vec![0; own_experts.len()]);
        Ok(Self { model, exchange, own_experts, batches })
    }

    /// All ranks call it, each with its own tokens, or with none.
    pub fn forward(&mut self, tokens: &[f32]) -> Result<Vec<f32>> {
        let Self { model, exchange, own_experts, batches } = self;
        let choices = tokens.chunks(HIDDEN).flat_map(|token| model.route(token));
        let (ids, weights): (Vec<_>, Vec<_>) =
            choices.map(|(id, weight)| (id as i32, weight)).unzip();

        // The shared expert works while the tokens travel.
        exchange.dispatch_send(&Tokens::new(tokens, &ids))?;
        let mut shared = tokens.to_vec();
        model.shared.apply(&mut shared);
        exchange.dispatch_receive(batches)?;

        // Each expert finds its tokens side by side, and leaves its results in their place.
        for (expert, rows) in own_experts.iter().zip(exchange.groups(&batches.counts)) {
            expert.apply(&mut batches.rows[rows.start * HIDDEN..rows.end * HIDDEN]);
        }

        let mut output = vec![0.0; tokens.len()];
        exchange.combine(&batches.rows, &weights, &mut output)?;
        output.iter_mut().zip(shared).for_each(|(routed, shared)| *routed += shared);
        Ok(output)
    }

    /// The tokens that each of this rank's experts got in the last pass.
    pub fn counts(&self) -> &[i32] {
        &self.batches.counts
    }
}
