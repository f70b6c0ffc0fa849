//! Expert dispatch and combine, with one rank behind the NIC.

#[path = "../../host/experts/model.rs"]
mod model;
#[path = "../../host/experts/rig.rs"]
mod rig;

use crate::join_apart_from;
use crate::support::Ranks;

#[test]
fn ragged_layers_match_one_process() {
    Ranks::new(3).run_unjoined(|| {
        let world = join_apart_from(2).unwrap();
        assert_eq!(world.link(), "verbs");
        rig::check_random_layers(&world, 4);
    });
}
