//! `gpt2_mlp` agrees with its reference, and says so when it does not.

use safetensors::Dtype;

use crate::programs::{Outcome, gpt2_mlp, launch, run};
use crate::tiny_model::{TinyModel, file_of};

/// Also checks that one rank printed it.
#[track_caller]
fn printed_error(outcome: &Outcome) -> f64 {
    let lines = outcome.text.lines().filter_map(|line| line.strip_prefix("error: "));
    let [line] = lines.collect::<Vec<_>>()[..] else { panic!("{}", outcome.text) };
    line.split(' ').next().unwrap().parse().unwrap()
}

#[track_caller]
fn assert_agrees(outcome: &Outcome, ranks: usize) {
    outcome.assert_ended(0, &format!("ranks: {ranks} "));
    // f32 never matches f64 exactly: zero would mean that nothing was compared.
    let error = printed_error(outcome);
    assert!(error > 0.0 && error <= 1e-4, "{}", outcome.text);
}

/// One test, so that two downloads do not compete.
#[test]
fn distilgpt2_agrees_with_the_reference() {
    for ranks in 1..=4 {
        let outcome = run(gpt2_mlp().args(["-n", &ranks.to_string(), "--tokens", "22"]));
        assert_agrees(&outcome, ranks);
        outcome.assert_ended(0, "6 MLP layers of 768 -> 3072 -> 768");
    }
    let launched = launch(2, || {
        let mut command = gpt2_mlp();
        command.args(["--tokens", "3"]);
        command
    });
    assert_agrees(&launched, 2);
}

#[test]
fn shards_may_be_uneven() {
    for ranks in [3, 5, 7] {
        assert_agrees(&TinyModel::new().run(ranks, 37), ranks);
    }
}

#[test]
fn a_rank_may_have_no_tokens_or_no_neurons() {
    assert_agrees(&TinyModel::new().run(5, 1), 5);
    assert_agrees(&TinyModel::new().run(7, 3), 7);
    assert_agrees(&TinyModel::with_shape(19, 3).run(5, 11), 5);
}

#[test]
fn under_a_launcher_it_starts_no_ranks() {
    let file = file_of(&TinyModel::new().bytes());
    let outcome = launch(3, || {
        let mut command = gpt2_mlp();
        command.args(["-n", "2", "--weights"]).arg(file.path());
        command
    });
    assert_agrees(&outcome, 3);
}

#[test]
fn names_may_have_the_transformer_prefix() {
    let tensors = TinyModel::new().tensors.into_iter();
    let tensors = tensors.map(|(name, tensor)| (format!("transformer.{name}"), tensor)).collect();
    let outcome = TinyModel { tensors }.run(2, 8);
    assert_agrees(&outcome, 2);
    outcome.assert_ended(0, "3 MLP layers of 19 -> 43 -> 19");
}

/// The reference reads the same file, so only another file can show a wrong decoding.
#[test]
fn half_precision_files_give_what_the_same_values_in_f32_give() {
    let error_in = |dtype| {
        let mut model = TinyModel::new();
        for tensor in model.tensors.values_mut() {
            tensor.dtype = dtype;
            tensor.values.iter_mut().for_each(|value| *value = (*value * 64.0).round() / 64.0);
        }
        let outcome = model.run(2, 8);
        assert_agrees(&outcome, 2);
        printed_error(&outcome)
    };
    assert_eq!([Dtype::F16, Dtype::BF16].map(error_in), [error_in(Dtype::F32); 2]);
}

#[test]
fn an_error_that_the_residual_dwarfs_still_fails() {
    // Beside this offset f32 keeps three digits of what a layer norm has to recover.
    let mut model = TinyModel::new();
    model.tensor("wte.weight").values.iter_mut().for_each(|value| *value += 1e5);
    let outcome = model.run(2, 8);
    outcome.assert_ended(1, "is not within 1e-4");
    assert!(printed_error(&outcome).is_finite(), "{}", outcome.text);
}

#[test]
fn a_nan_output_fails() {
    // Finite weights, whose products overflow f32.
    let mut model = TinyModel::new();
    model.tensor("h.1.mlp.c_proj.weight").values.iter_mut().for_each(|value| *value *= f32::MAX);
    model.run(2, 8).assert_ended(1, "the error of NaN");
}
