//! Holds every hand-written struct, constant and signature to the vendors' headers or bindings.
//!
//!     tests/toolchains cargo test -p symheap-tests --test abi

mod compare;
mod declarations;
mod ours;

use std::path::PathBuf;

use symheap_gpu::Library;

use declarations::Declarations;
use ours::{Declared, Ours};

/// Moore Threads publishes no package to compare with.
const UNCHECKED_PREFIXES: [&str; 3] = ["mu", "MU", "mtrtc"];

fn toolchains() -> PathBuf {
    std::env::var_os("TESTS_TOOLCHAINS").expect("run this under tests/toolchains").into()
}

/// For each library, the declarations of each release.
fn references() -> Vec<Vec<(String, Declarations)>> {
    let list = |folder: PathBuf| folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| {
        let mut declarations = Declarations::default();
        let file = syn::parse_file(&std::fs::read_to_string(&path).unwrap()).unwrap();
        file.items.iter().for_each(|item| declarations.add(item));
        (path.strip_prefix(toolchains()).unwrap().display().to_string(), declarations)
    };
    list(toolchains().join("bindings")).map(|library| list(library).map(read).collect()).collect()
}

#[test]
fn every_declaration_agrees_with_every_release_that_has_it() {
    let (ours, libraries) = (Ours::read(), references());
    let (mut faults, mut unchecked) = (Vec::new(), Vec::new());
    for (name, declared) in &ours.items {
        let mut is_found = false;
        for releases in &libraries {
            let compare =
                |(_, theirs): &(_, _)| compare::differences((name, declared), &ours.types, theirs);
            let results: Vec<_> = releases.iter().map(compare).collect();
            if results.iter().all(Option::is_none) {
                continue;
            }
            is_found = true;
            let is_required = matches!(declared, Declared::Function { is_required: true, .. });
            for ((release, _), result) in releases.iter().zip(results) {
                let absent = || Vec::from_iter(is_required.then(|| "is absent".to_owned()));
                let differences = result.unwrap_or_else(absent);
                faults.extend(differences.iter().map(|how| format!("{release}: {name} {how}")));
            }
        }
        if UNCHECKED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            unchecked.push(name.as_str());
        } else if !is_found {
            faults.push(format!("no vendor has {name}: give it the vendor's name as a doc(alias)"));
        }
    }
    println!("{} checked; unchecked: {}", ours.items.len() - unchecked.len(), unchecked.join(" "));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn no_declaration_is_out_of_this_tests_sight() {
    let sources = ours::sources();
    let listed = |table: &str| sources.iter().any(|(_, text)| text.contains(table));
    for (path, text) in &sources {
        if path.ends_with("sys.rs") {
            for table in text.split("function_table! {").skip(1) {
                let name = table.split("pub struct ").nth(1).unwrap().split(' ').next().unwrap();
                let table = format!("{name}::signatures(");
                assert!(listed(&table), "add {name} of {} to signatures()", path.display());
            }
        } else if !path.ends_with("drivers/gpu/src/table.rs") {
            for mark in ["repr(C", "extern \"C\" fn", "extern \"C\" {", "function_table!"] {
                assert!(!text.contains(mark), "move the {mark} of {} to a sys.rs", path.display());
            }
        }
    }
}

#[test]
fn the_real_libraries_export_every_required_function() {
    let libraries = [
        ("cublasLt", "stubs/libcublasLt.so"),
        ("cu", "stubs/libcuda.so"),
        ("nvrtc", "libnvrtc.so.13"),
        ("hiprtc", "libhiprtc.so"),
        ("hip", "libamdhip64.so"),
    ];
    let libraries = libraries.map(|(prefix, file)| {
        let path = toolchains().join("lib").join(file);
        (prefix, Library::open(&[path.to_str().unwrap()], &[]).unwrap())
    });
    for (name, declared) in &Ours::read().items {
        let owner = libraries.iter().find(|(prefix, _)| name.starts_with(prefix));
        if let (Some((prefix, library)), Declared::Function { is_required, .. }) = (owner, declared)
        {
            // Our HIP is older than some optional functions; our CUDA is not.
            let is_due = *is_required || *prefix != "hip";
            assert!(!is_due || library.address(name).is_some(), "{}", library.lacks(name));
        }
    }
}
