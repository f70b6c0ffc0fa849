//! `gpt2_mlp` names what is wrong with its input.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::thread;

use safetensors::Dtype;

use crate::programs::{Outcome, gpt2_mlp, launch, run};
use crate::tiny_model::{TinyModel, file_of};

/// Said once when the program starts its own ranks, and by every rank under a launcher.
#[track_caller]
fn assert_path_refused(path: &Path, cause: &str) {
    let command = || {
        let mut command = gpt2_mlp();
        command.args(["-n", "3", "--weights"]).arg(path);
        command
    };
    let message = format!("{}: {cause}", path.display());
    for (outcome, times) in [(run(&mut command()), 1), (launch(3, command), 3)] {
        outcome.assert_ended(1, &message);
        assert_eq!(outcome.text.matches(&message).count(), times, "{}", outcome.text);
    }
}

#[track_caller]
fn assert_bytes_refused(bytes: &[u8], cause: &str) {
    assert_path_refused(file_of(bytes).path(), cause);
}

#[track_caller]
fn assert_damage_refused(damage: impl FnOnce(&mut TinyModel), cause: &str) {
    let mut model = TinyModel::new();
    damage(&mut model);
    assert_bytes_refused(&model.bytes(), cause);
}

#[test]
fn a_path_that_is_no_file() {
    let folder = tempfile::tempdir().unwrap();
    assert_path_refused(&folder.path().join("absent"), "No such file");
    assert_path_refused(folder.path(), "it is not a regular file");
}

#[test]
fn an_empty_file() {
    assert_bytes_refused(&[], "it is empty");
}

#[test]
fn a_truncated_file() {
    let bytes = TinyModel::new().bytes();
    for len in [5, 100, bytes.len() - 1] {
        assert_bytes_refused(&bytes[..len], "it is truncated");
    }
}

#[test]
fn a_file_of_garbage() {
    let cause = "it is truncated, or not safetensors";
    assert_bytes_refused(b"<html>Please sign in.</html>", cause);
    let mut bytes = TinyModel::new().bytes();
    bytes[8..40].fill(b'?');
    assert_bytes_refused(&bytes, cause);
}

#[test]
fn a_missing_tensor() {
    for name in ["wte.weight", "h.2.mlp.c_fc.weight", "h.2.mlp.c_proj.bias"] {
        let cause = format!("tensor {name} is missing");
        assert_damage_refused(|model| drop(model.tensors.remove(name)), &cause);
    }
}

#[test]
fn a_missing_layer() {
    assert_damage_refused(
        |model| model.tensors.retain(|name, _| !name.starts_with("h.1.")),
        "tensor h.1.ln_2.weight is missing",
    );
}

#[test]
fn a_wrong_shape() {
    assert_damage_refused(
        |model| model.tensor("h.1.mlp.c_proj.weight").shape.reverse(),
        "tensor h.1.mlp.c_proj.weight has shape [19, 43], not [43, 19]",
    );
    assert_damage_refused(
        |model| model.tensor("wte.weight").shape = vec![31 * 19],
        "tensor wte.weight has shape [589], not that of a matrix",
    );
    assert_bytes_refused(
        &TinyModel::with_shape(19, 0).bytes(),
        "tensor h.0.mlp.c_fc.weight has shape [19, 0]",
    );
}

#[test]
fn a_wrong_dtype() {
    assert_damage_refused(
        |model| model.tensor("h.0.mlp.c_fc.bias").dtype = Dtype::I32,
        "tensor h.0.mlp.c_fc.bias is I32, not F32, F16 or BF16",
    );
}

#[test]
fn a_weight_that_is_not_finite() {
    for value in [f32::NAN, f32::INFINITY] {
        assert_damage_refused(
            |model| model.tensor("h.2.mlp.c_proj.weight").values[43 * 19 - 1] = value,
            &format!("tensor h.2.mlp.c_proj.weight has {value} in row 42"),
        );
    }
}

#[test]
fn no_ranks_or_no_tokens() {
    TinyModel::new().run(0, 8).assert_ended(2, "'0' for '--ranks");
    TinyModel::new().run(2, 0).assert_ended(2, "'0' for '--tokens");
}

/// Runs with a hub that gives one `response`, and then hangs up.
fn download_from(response: Vec<u8>, cache: &Path) -> Outcome {
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!(" http://{}/ ", hub.local_addr().unwrap());
    thread::spawn(move || {
        let (mut client, _) = hub.accept().unwrap();
        BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
        client.write_all(&response).unwrap();
    });
    // Cleared, so that no proxy comes between.
    run(gpt2_mlp().env_clear().env("HF_ENDPOINT", endpoint).env("XDG_CACHE_HOME", cache))
}

#[test]
fn a_failed_download_suggests_a_local_file() {
    let cache = tempfile::tempdir().unwrap();
    let response = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n";
    let outcome = download_from(response.into(), cache.path());
    outcome.assert_ended(1, "status: 404");
    outcome.assert_ended(1, "--weights FILE");
}

#[test]
fn only_a_whole_download_is_kept() {
    let (cache, model) = (tempfile::tempdir().unwrap(), TinyModel::new().bytes());
    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", model.len());
    let sending = |body| download_from([head.as_bytes(), body].concat(), cache.path());
    sending(&model[..model.len() / 2]).assert_ended(1, "cannot download");
    sending(&model).assert_ended(0, "3 MLP layers");
    sending(&[]).assert_ended(0, "3 MLP layers");
}
