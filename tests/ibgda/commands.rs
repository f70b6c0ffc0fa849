//! Holds the firmware's commands to the vendor's `mlx5_ifc.h`, in which a byte stands for each bit.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use symheap_ibgda::prm::{CONSTANTS, Field, LAYOUTS, Layout};

fn assertions(layouts: &[Layout], constants: &[(&str, u64)]) -> String {
    let mut claims = Vec::new();
    for (record, size, fields) in layouts {
        let record = format!("mlx5_ifc_{record}_bits");
        claims.push(format!("sizeof({record}) == {size}"));
        for (name, Field { offset, bits }) in *fields {
            claims.push(format!("offsetof({record}, {name}) == {offset}"));
            claims.push(format!("sizeof({record}::{name}) == {bits}"));
        }
    }
    claims.extend(constants.iter().map(|(name, value)| format!("{name} == {value}")));
    claims.iter().map(|claim| format!("static_assert({claim});\n")).collect()
}

/// The compiler's complaints.
fn compare(layouts: &[Layout], constants: &[(&str, u64)]) -> String {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/mlx5-ifc"));
    let found = script.stderr(Stdio::inherit()).output().unwrap();
    assert!(found.status.success(), "tests/mlx5-ifc failed");
    let header = PathBuf::from(String::from_utf8(found.stdout).unwrap().trim_end());

    let mut compiler = Command::new("g++");
    compiler.args(["-std=c++17", "-fsyntax-only", "-w", "-include", "cstddef"]);
    compiler.arg("-include").arg(&header).arg("-include").arg(header.with_file_name("mlx5_prm.h"));
    compiler.args(["-x", "c++", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped());
    let mut child = compiler.spawn().unwrap();
    let (mut input, text) = (child.stdin.take().unwrap(), assertions(layouts, constants));
    std::thread::spawn(move || input.write_all(text.as_bytes()));
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.success(), output.stderr.is_empty());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn every_size_field_and_number_agrees_with_the_headers() {
    let complaints = compare(LAYOUTS, CONSTANTS);
    assert!(complaints.is_empty(), "{complaints}");
}

#[test]
fn each_kind_of_mistake_is_found() {
    const FIELDS: &[(&str, Field)] =
        &[("rwe", Field { offset: 0x490, bits: 1 }), ("pd", Field { offset: 0x28, bits: 16 })];
    let complaints = compare(&[("qpc", 0x700, FIELDS)], &[("MLX5_CMD_OP_CREATE_QP", 0x501)]);
    assert_eq!(complaints.matches("error: static assertion").count(), 4, "{complaints}");
}
