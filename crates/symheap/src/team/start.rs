//! How a non-blocking operation gets onto one of the team's threads.

use symheap_core::Result;
use symheap_ops::{Vigil, Wait};

use super::{Calls, Team};
use crate::Pending;
use crate::pending::Promise;

impl Team {
    /// As [`Self::call`], on the team's thread for collectives.
    pub(crate) fn start_call<B: Send + 'static>(
        &self,
        buffers: B,
        call: impl FnOnce(&Self, &mut Calls, &mut B) -> Result<()> + Send + 'static,
    ) -> Pending<B> {
        let (rank, team) = (self.lanes().rank(), self.clone());
        Pending::new(rank, buffers, |mut promise| {
            let enter = |()| self.shared.queue.enter().map_err(|fault| fault.on(rank));
            match self.lanes().heap().check_not_forked().and_then(enter) {
                Err(error) => promise.keep(Err(self.group().fail(error))),
                Ok(push) => push(Box::new(move || {
                    let outcome = call(&team, &mut team.calls(), promise.buffers());
                    let outcome = outcome.map_err(|error| team.group().fail(error));
                    team.shared.queue.leave();
                    // Whoever waits may drop the last other handle, and expects the team to be left.
                    drop(team);
                    promise.keep(outcome);
                })),
            }
        })
    }

    /// Waits for `is_done` on the team's polling thread, unless it is so at once. Then, with the
    /// outcome, `conclude` makes sure that nothing uses the buffers any more.
    pub(crate) fn keep_when<B: Send + 'static>(
        &self,
        mut promise: Promise<B>,
        wait: Wait,
        mut is_done: impl FnMut(&Self, &mut B) -> Result<bool> + Send + 'static,
        conclude: impl FnOnce(&Self, &mut B, Result<()>) -> Result<()> + Send + 'static,
    ) {
        let enter =
            || self.shared.poller.enter(self.group()).map_err(|f| f.on(self.lanes().rank()));
        let entered =
            is_done(self, promise.buffers()).and_then(|done| (!done).then(enter).transpose());
        let Ok(Some(push)) = entered else {
            let outcome = conclude(self, promise.buffers(), entered.map(drop));
            return promise.keep(outcome);
        };
        let (mut vigil, mut running) =
            (Vigil::new(wait), Some((self.clone(), promise, is_done, conclude)));
        push(Box::new(move || {
            let Some((team, promise, is_done, _)) = &mut running else { return true };
            let seen = vigil.look(team.group(), &mut || is_done(team, promise.buffers()));
            let Some((team, mut promise, is_done, conclude)) =
                running.take_if(|_| seen != Ok(false))
            else {
                return false;
            };
            let outcome = conclude(&team, promise.buffers(), seen.map(drop));
            drop((is_done, team));
            promise.keep(outcome);
            true
        }));
    }
}
