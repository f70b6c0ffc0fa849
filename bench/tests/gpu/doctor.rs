//! `symheap doctor` explains each way in which a GPU can be unusable.

use serde_json::Value;

use crate::doubles::{Machine, VENDORS};

struct Findings(Vec<Value>);

impl Findings {
    #[track_caller]
    fn of(machine: Machine) -> Self {
        Self(machine.json("doctor"))
    }

    /// `subject` is a kind and a name.
    #[track_caller]
    fn expect(&self, subject: &str, is_ok: bool, phrases: &[&str]) -> &Self {
        let (kind, name) = subject.split_once(' ').unwrap();
        let found = self.0.iter().find(|it| it["kind"] == kind && it["name"] == name);
        let found = found.unwrap_or_else(|| panic!("no {subject} in {:#?}", self.0));
        let says = |phrase: &&str| found["detail"].as_str().unwrap().contains(phrase);
        assert!(found["ok"] == is_ok && phrases.iter().all(says), "{phrases:?} in {found:#}");
        self
    }
}

fn one_gpu(vendor: &str, settings: &str) -> Machine {
    Machine::new(vendor, &format!("GPUS=1 {settings}"))
}

#[test]
fn a_sound_machine_has_every_gpu_and_library_usable() {
    for vendor in VENDORS {
        Findings::of(Machine::new(vendor, "GPUS=2"))
            .expect("driver auto", true, &[vendor, "the only usable GPU driver"])
            .expect(&format!("gpu {vendor} 0"), true, &["0000:1b:00.0", "16.00 GiB"])
            .expect(&format!("gpu {vendor} 1"), true, &["0000:3b:00.0"])
            .expect(&format!("library {vendor} compiler"), true, &[])
            .expect(&format!("library {vendor} BLAS"), true, &[])
            .expect(&format!("fabric {vendor} 0"), false, &["Only ranks on its host"]);
    }
}

#[test]
fn auto_warns_when_a_lone_program_would_have_no_gpu_to_choose() {
    Findings::of(Machine::new("nvidia", "GPUS=2")).expect(
        "driver auto",
        true,
        &["picks nvidia", "but host", "set SYMHEAP_DEVICE"],
    );
}

#[test]
fn among_several_vendors_auto_says_which_it_prefers() {
    Findings::of(one_gpu("amd,musa", ""))
        .expect("driver nvidia", false, &["libcuda", "install"])
        .expect("driver auto", true, &["picks amd, the first usable"]);
}

#[test]
fn each_unusable_driver_has_its_cause_and_remedy() {
    let cases: [(&str, &str, &[&str]); 10] = [
        ("nvidia", "GPUS=0", &["no GPU", "CUDA_VISIBLE_DEVICES"]),
        ("amd", "GPUS=0", &["no GPU", "/dev/kfd"]),
        ("musa", "GPUS=0", &["no GPU", "MUSA_VISIBLE_DEVICES"]),
        ("nvidia", "VERSION=11080", &["too old", "install"]),
        ("amd", "VERSION=50731921", &["5.7", "install"]),
        ("musa", "VERSION=30100", &["install", "4.0"]),
        ("nvidia", "WITHOUT=cuMemMap", &["cuMemMap", "install"]),
        ("nvidia", "VMM=none", &["virtual memory"]),
        ("nvidia", "MEMORY=1M", &["stop other programs"]),
        ("amd", "MEMORY=64K", &["stop other programs"]),
    ];
    for (vendor, settings, phrases) in cases {
        Findings::of(one_gpu(vendor, settings))
            .expect(&format!("driver {vendor}"), false, phrases)
            .expect("driver auto", true, &["picks host, since no GPU driver is usable"]);
    }
}

#[test]
fn a_missing_compiler_is_named_even_if_kernels_are_cached() {
    Findings::of(one_gpu("nvidia", "").without(&["libnvrtc.so.13", "libnvrtc.so.12"])).expect(
        "library nvidia compiler",
        false,
        &["libnvrtc", "install"],
    );
}

#[test]
fn missing_blas_and_management_libraries_leave_the_driver_usable() {
    let nvidia = ["libcublasLt.so.13", "libcublasLt.so.12", "libnvidia-ml.so.1"];
    Findings::of(one_gpu("nvidia", "FABRIC=1").without(&nvidia))
        .expect("driver nvidia", true, &[])
        .expect("library nvidia BLAS", false, &["libcublasLt", "install"])
        .expect("fabric nvidia 0", false, &["libnvidia-ml.so.1", "Trial imports"]);
    Findings::of(one_gpu("amd", "FABRIC=1 VERSION=71460850").without(&["libamd_smi.so"]))
        .expect("driver amd", true, &[])
        .expect("fabric amd 0", false, &["amd-smi-lib", "Trial imports"]);
}

#[test]
fn a_fabric_is_named_or_the_obstacle_is() {
    for (settings, is_ok, phrase) in [
        ("CLUSTER=5 CLIQUE=3", true, "0005.3"),
        ("CLUSTER=5 MANAGEMENT=joining", false, "nvidia-fabricmanager"),
        ("CLUSTER=5 IMEX=none", false, "nvidia-imex"),
    ] {
        let machine = one_gpu("nvidia", &format!("FABRIC=1 {settings}"));
        Findings::of(machine).expect("fabric nvidia 0", is_ok, &[phrase]);
    }
}

#[test]
fn a_device_that_is_not_there_is_a_bad_setting() {
    let machine = one_gpu("nvidia", "").variable("SYMHEAP_DEVICE", "4");
    Findings(machine.run("doctor --json").with_status(1).json())
        .expect("setting SYMHEAP_DEVICE", false, &["GPU 4"])
        .expect("driver nvidia", true, &[]);
}
