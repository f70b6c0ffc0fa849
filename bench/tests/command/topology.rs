//! `symheap topology`, with no GPU.

use serde_json::json;

use crate::support::{Ended, succeed, symheap};

#[test]
fn ranks_on_one_host_map_each_other_and_have_no_domain() {
    let mut command = symheap("topology -n 3 --driver host --json");
    let ranks = Ended::of(command.env("SYMHEAP_ATTACH", " Off")).with_status(0).json();
    let host = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    assert_eq!(ranks.len(), 3);
    assert_eq!((&ranks[1]["rank"], &ranks[1]["host"]), (&json!(1), &json!(host)));
    let (host, ordinary) = (["mapped", "own", "mapped"], ["staged", "own", "staged"]);
    assert_eq!(ranks[1]["lanes"], json!({ "host": host, "ordinary": ordinary, "device": null }));
    assert_eq!(["device", "domain"].map(|key| ranks[1].get(key)), [Some(&json!(null)); 2]);
}

#[test]
fn the_report_has_a_row_for_each_rank() {
    let report = succeed("topology --driver host").stdout;
    let lanes =
        "Lanes to host memory\n  from  to 0    to 1\n  0     own     mapped\n  1     mapped  own\n";
    assert!(report.contains("\nLanes to ordinary buffers\n  from  to 0    to 1\n"), "{report}");
    assert!(report.starts_with("Ranks\n") && report.ends_with(lanes), "{report}");
}
