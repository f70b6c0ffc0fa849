//! Expert dispatch and combine. All that they give is compared bit for bit.

mod call;
mod case;

use std::time::Duration;

use symheap::{Batches, DType, ExpertLayout, Experts, Result, Team, Tokens};

use super::fp8;
use super::memory::{Form, Placement};
use super::mismatches::{disagreement, refusal};
use super::probe::Probe;
use call::{Arrays, Manner, typed_form};
use case::{Case, Pattern, Shape, Spacing};

/// Lets the others run ahead, into the next exchange if they can.
const LATENESS: Duration = Duration::from_micros(500);

const PATTERNS: [Pattern; 6] = [
    Pattern::Any,
    Pattern::OneExpert,
    Pattern::Nowhere,
    Pattern::Full,
    Pattern::OneSender,
    Pattern::Any,
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    Whole,
    Halves,
    /// Whole or in halves, from a graph.
    Captured,
}

pub fn whole(probe: &mut Probe) -> Result<()> {
    for (dtype, spacing) in [
        (DType::Bf16, Spacing::Dense),
        (DType::F32, Spacing::Aligned(4)),
        (DType::F16, Spacing::Padded),
    ] {
        let shape = Shape { spacing, ..sample(probe, dtype) };
        exchanges(probe, shape, &PATTERNS, Style::Whole)?;
    }
    // Fewer experts than ranks, and then rows as long and aligned as a model's.
    let drawn = sample(probe, DType::Bf16);
    let few = Shape { experts: probe.size.div_ceil(2), top_k: 1, hidden: 1, ..drawn };
    exchanges(probe, few, &PATTERNS[..2], Style::Whole)?;
    let wide = Shape { experts: 64, top_k: 8, hidden: 1024, max_tokens: 33, ..drawn };
    exchanges(probe, wide, &[Pattern::Full], Style::Whole)
}

pub fn halves(probe: &mut Probe) -> Result<()> {
    let shape = sample(probe, DType::Bf16);
    exchanges(probe, shape, &PATTERNS, Style::Halves)
}

pub fn in_fp8(probe: &mut Probe) -> Result<()> {
    for (fp8, dtype) in fp8::FORMATS.into_iter().zip([DType::Bf16, DType::F32]) {
        let shape =
            Shape { fp8: Some(fp8), hidden: probe.rng.usize(257..300), ..sample(probe, dtype) };
        exchanges(probe, shape, &[Pattern::Any; 3], Style::Whole)?;
        exchanges(probe, Shape { hidden: 256, ..shape }, &[Pattern::Any; 2], Style::Halves)?;
    }
    Ok(())
}

/// The host has no graphs, so there these are just raw calls.
pub fn graphs(probe: &mut Probe) -> Result<()> {
    let shape = sample(probe, DType::Bf16);
    exchanges(probe, shape, &[Pattern::Any, Pattern::Full], Style::Captured)
}

pub fn errors(probe: &mut Probe) -> Result<()> {
    const MAX_TOKENS: usize = 12;
    fn layout(team: &Team, hidden: usize) -> ExpertLayout {
        ExpertLayout::new(team.size(), 1, hidden, MAX_TOKENS, DType::F32)
    }
    /// Tokens of one element, into a buffer that has `missing` rows too few.
    fn dispatch(team: &Team, ids: &[i64], missing: usize) -> Result<()> {
        let experts = team.experts(&layout(team, 1))?;
        let batches = &mut Batches::new(vec![0.0_f32; experts.capacity() - missing], [0]);
        experts.dispatch(&Tokens::new(vec![1.0_f32; ids.len()], ids), batches)
    }
    // The last is 0 in its low 32 bits.
    for bad in [probe.size as i64, -2, 1 << 32] {
        let clues = ["token 2", &format!("id {bad}")];
        refusal(probe, "an expert that does not exist", &clues, &|team, is_odd| {
            dispatch(team, &[0, -1, if is_odd { bad } else { 0 }], 0)
        })?;
    }
    refusal(probe, "too many tokens", &["13", "12"], &|team, is_odd| {
        dispatch(team, &vec![0; MAX_TOKENS + usize::from(is_odd)], 0)
    })?;
    refusal(probe, "too few rows", &["12 rows", "11"], &|team, is_odd| {
        let missing = if is_odd { (team.size() - 1) * MAX_TOKENS + 1 } else { 0 };
        dispatch(team, &[team.rank().index() as i64; MAX_TOKENS], missing)
    })?;
    refusal(probe, "a combine before any dispatch", &["dispatch"], &|team, is_odd| {
        let experts = team.experts(&layout(team, 1))?;
        if is_odd {
            experts.combine(&[0.0_f32], &[0.0_f32], &mut [0.0_f32])
        } else {
            team.barrier()
        }
    })?;
    disagreement(probe, ["24", "37"], &|team, is_odd| {
        team.experts(&layout(team, if is_odd { 37 } else { 24 })).map(drop)
    })
}

fn sample(probe: &mut Probe, dtype: DType) -> Shape {
    let (size, rng) = (probe.size, &mut probe.rng);
    Shape {
        experts: 2 * size + rng.usize(1..4),
        top_k: rng.usize(2..5),
        hidden: rng.usize(30..150),
        max_tokens: rng.usize(9..20),
        dtype,
        fp8: None,
        spacing: Spacing::Dense,
    }
}

/// One after the other, in one workspace.
fn exchanges(probe: &mut Probe, shape: Shape, patterns: &[Pattern], style: Style) -> Result<()> {
    let experts = probe.team.experts(&shape.layout())?;
    let mut rounds = patterns.iter().enumerate();
    rounds
        .try_for_each(|(round, &pattern)| exchange(probe, &experts, (shape, pattern), style, round))
}

fn exchange(
    probe: &mut Probe,
    experts: &Experts,
    (shape, pattern): (Shape, Pattern),
    style: Style,
    round: usize,
) -> Result<()> {
    let (case, me) = (Case::sample(probe, shape, pattern), probe.me);
    let (placement, late) = (probe.pick(&Placement::ALL), probe.rng.usize(..probe.size));
    let in_halves = style == Style::Halves || (style == Style::Captured && round == 1);
    let usual_ids =
        if shape.dtype == DType::F16 || shape.fp8.is_some() { DType::I64 } else { DType::I32 };
    let form = match Form::ALL[round % Form::ALL.len()] {
        Form::Started if in_halves => Form::Blocking,
        form => form,
    };
    let usual = Manner {
        in_halves,
        is_quantised: false,
        id_type: usual_ids,
        wants_sources: probe.rng.bool(),
    };
    let typed = typed_form(&case, usual).filter(|_| form != Form::Raw && style != Style::Captured);
    // Ranks may differ in the type of their ids, and in who quantises.
    let manner = match typed {
        Some(_) => usual,
        None => Manner {
            is_quantised: shape.fp8.is_some() && (me + round) % 2 == 1,
            id_type: [DType::I32, DType::I64][(me + round / 3) % 2],
            ..usual
        },
    };
    let mut memory = match style {
        Style::Captured => probe.captured_memory(),
        _ => probe.memory(placement, typed.map_or(Form::Raw, |_| form)),
    };
    let (form, placement) = (memory.form, memory.placement);
    probe.begin(format_args!(
        "{shape:?}, {pattern:?}, {style:?}, {form:?}, {placement:?}, {manner:?}"
    ));
    probe.expect("the local experts", experts.local(), case.local_experts(me));

    let is_roomy = probe.rng.bool() && shape.hidden < 1024;
    let expected = case.arrivals(me, is_roomy.then(|| experts.capacity()));
    let most_rows = probe.exchange(expected.sources.len() as u64)?.into_iter().max().unwrap_or(0);
    let mut arrays = Arrays::new(&case, (&expected, most_rows as usize), manner, &mut memory)?;
    if me == late {
        std::thread::sleep(LATENESS);
    }
    typed.unwrap_or(Arrays::call_raw)(&mut arrays, experts, &memory)?;

    let counts = Vec::from_iter(expected.groups.iter().map(|group| group.len() as u64));
    probe.compare("the counts", &arrays.counts.image()?, &counts);
    let counts = Vec::from_iter(counts.into_iter().map(|count| count as i32));
    probe.expect("the groups", &Vec::from_iter(experts.groups(&counts)), &expected.groups);
    probe.compare("the rows", &arrays.rows.image()?, &expected.rows);
    if let Some(scales) = &arrays.scales {
        probe.compare("the scales", &scales.image()?, &expected.scales);
    }
    if let Some(sources) = &arrays.sources {
        probe.compare("the sources", &sources.image()?, &expected.sources);
    }
    probe.compare("the combined tokens", &arrays.output.image()?, &case.combined(me));
    if !in_halves {
        probe.compare(
            "the tokens",
            &arrays.tokens.image()?,
            &case.tokens(me, manner.is_quantised).0,
        );
        probe.compare("the experts' rows", &arrays.results.image()?, &expected.results);
    }
    Ok(())
}
