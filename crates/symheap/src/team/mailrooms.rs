//! Gives a team's experts their memory on the GPUs.

use std::sync::Arc;

use symheap_core::{Error, Result};
use symheap_ops::Kind;
use symheap_ops::device::{DeviceExperts, DeviceTeam, ExpertAreas, Mailrooms};
use symheap_ops::experts::Shape;

use super::Team;

impl Team {
    /// All members call it, with the same shape. If one cannot do its part, all get its error.
    pub(crate) fn experts_on(
        &self,
        device: &Arc<DeviceTeam>,
        shape: &Shape,
    ) -> Result<DeviceExperts> {
        let (session, accelerator) = (&mut self.turn()?.session, device.accelerator());
        let areas = ExpertAreas::new(device, shape)?;
        let released = session.release_experts().map(|()| [0; 3]);
        // After this we know which mailrooms the members have let go of.
        self.agree(session, Kind::Allocate, released)?;
        self.lanes().reclaim();
        let near =
            self.offer(session, device.lanes().allocate(areas.near, ExpertAreas::CLEARED))?;
        let far = areas.far.map(|bytes| self.offer(session, accelerator.allocate_far(bytes)));
        let far = far.transpose()?;
        let card = far.as_ref().and_then(|far| DeviceExperts::nic_card(device, far.terms.block()));
        let cards = card.map(|card| self.agree(session, Kind::Allocate, card)).transpose()?;

        let mailrooms = Mailrooms {
            near: &near.offsets,
            far: far.as_ref().map(|far| (far.terms.block(), &far.offsets[..])),
            nic_cards: &cards.unwrap_or_default(),
        };
        let reached = [&near].into_iter().chain(&far).try_for_each(|it| self.reach_words(it));
        // SAFETY: each member has offered such mailrooms, and they are sealed below.
        let made = reached.and_then(|()| unsafe {
            DeviceExperts::new(device, (shape, &areas), &mailrooms, self.timeout)
        });
        let outcome = made.as_ref().map(|_| &**device).map_err(Error::clone);
        let (lease, far_lease) = self.conclude(session, outcome, near, far)?;
        made.inspect(|experts| experts.seal(lease, far_lease))
    }
}
