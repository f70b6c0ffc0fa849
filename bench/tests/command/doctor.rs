//! `symheap doctor`.

use serde_json::Value;
use symheap::{DriverChoice, LinkChoice};

use crate::seccomp;
use crate::support::{Ended, SYMHEAP, script, succeed, symheap};

/// Whether it is ok, and its detail.
#[track_caller]
fn finding(ended: &Ended, kind: &str, name: &str) -> (bool, String) {
    let is_it = |finding: &Value| finding["kind"] == kind && finding["name"] == name;
    let found =
        ended.json().into_iter().find(is_it).unwrap_or_else(|| panic!("no {name}: {ended:#?}"));
    (found["ok"].as_bool().unwrap(), found["detail"].as_str().unwrap().to_owned())
}

#[test]
fn attach_works_if_ranks_use_it_and_is_denied_under_seccomp() {
    let ranks = succeed("topology --driver host --json").json();
    let (works, _) = finding(&succeed("doctor --json"), "attach", "two ranks");
    assert_eq!(works, ranks[0]["lanes"]["ordinary"][1] == "attach");
    seccomp::deny();
    let (works, detail) = finding(&succeed("doctor --json"), "attach", "two ranks");
    assert!(!works && detail.contains("staged"), "{detail}");
}

#[test]
fn every_driver_and_link_has_a_verdict_with_a_reason() {
    let ended = succeed("doctor --json");
    let drivers = DriverChoice::ALL.iter().map(|driver| ("driver", driver.name()));
    for (kind, name) in drivers.chain(LinkChoice::ALL.iter().map(|link| ("link", link.name()))) {
        let (is_usable, detail) = finding(&ended, kind, name);
        let bench =
            Ended::of(&mut symheap(&format!("bench barrier -n 1 --iters 1 --{kind} {name}")));
        assert_eq!(is_usable, bench.status == Some(0), "{name}: {bench:#?}");
        assert!(is_usable || bench.stderr.contains(&detail), "{detail}: {bench:#?}");
    }
    assert!(finding(&ended, "driver", "auto").1.starts_with("picks host"));
    assert!(finding(&ended, "sharing", "two ranks").0 && finding(&ended, "simd", "portable").0);
}

#[test]
fn the_report_has_its_sections() {
    let report = succeed("doctor").stdout;
    let headings: Vec<_> = report.lines().filter(|line| !line.starts_with(' ')).collect();
    assert_eq!(
        headings,
        ["Drivers", "Links", "Shared memory", "Cross-memory attach", "SIMD paths", "Limits"]
    );
}

#[test]
fn each_bad_setting_is_named_and_spoils_no_other_finding() {
    let mut doctor = symheap("doctor --json");
    doctor.envs([("SYMHEAP_TIMEOUT", "soon"), ("SYMHEAP_SIMD", "mmx"), ("SYMHEAP_THREADS", "2")]);
    let ended = Ended::of(doctor.env("SYMHEAP_DRIVR", "host")).with_status(1);
    for (name, is_ok, words) in [
        ("SYMHEAP_TIMEOUT", false, "number of seconds"),
        ("SYMHEAP_SIMD", false, "one of avx512"),
        ("SYMHEAP_THREADS", true, "2"),
        ("SYMHEAP_DRIVR", true, "spelling"),
    ] {
        let (ok, detail) = finding(&ended, "setting", name);
        assert!(ok == is_ok && detail.contains(words), "{name}: {detail}");
    }
    assert!(finding(&ended, "driver", "host").0 && finding(&ended, "sharing", "two ranks").0);
}

#[test]
fn asking_for_an_unusable_driver_fails() {
    let ended = Ended::of(&mut symheap("doctor --json --driver musa")).with_status(1);
    assert!(!finding(&ended, "setting", "--driver").0);
}

#[test]
fn a_low_limit_is_flagged_with_its_remedy() {
    let mut doctor = script("-n 1", &format!("ulimit -n 100; exec '{SYMHEAP}' doctor --json"));
    let (is_ok, detail) = finding(&Ended::of(&mut doctor).with_status(0), "limit", "open files");
    assert!(!is_ok && detail.starts_with("100") && detail.contains("ulimit -n"), "{detail}");
}
