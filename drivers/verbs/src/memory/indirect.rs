//! One key over several registrations, which mlx5 NICs can make.

use std::sync::Arc;
use std::time::Duration;

use symheap_core::{Context, Deadline, Fault, Span};

use super::region::Region;
use crate::library::{Mlx5Calls, Object, status, warn_of_leak};
use crate::nic::Nic;
use crate::queue_pair::{Far, QueuePair, Shape};
use crate::sys::{self, ibv_sge};

const ACTION: &str = "make an indirect key";

/// The entries go inline, in the request that fills the key.
const MOST_ENTRIES: usize = 32;

/// An entry's length has 31 bits.
const LONGEST_ENTRY: usize = 1 << 30;

/// The NIC alone takes part, and needs microseconds.
const TIME_TO_BIND: Duration = Duration::from_secs(5);

/// Its addresses count from 0.
pub struct Indirect {
    pub bytes: usize,
    handle: Object<sys::mlx5dv_mkey>,
    mlx5: &'static Mlx5Calls,
    _regions: Vec<Arc<Region>>,
}

impl Indirect {
    /// Keys that cover `regions`, in order. Only a great many need more than one.
    pub fn over(
        (nic, mlx5): (&Arc<Nic>, &'static Mlx5Calls),
        regions: &[Arc<Region>],
        access: u32,
    ) -> Result<Vec<Self>, Fault> {
        let mut entries = Vec::new();
        for region in regions {
            entries.extend((region.span.address..region.end()).step_by(LONGEST_ENTRY).map(
                |address| {
                    let bytes = (region.end() - address).min(LONGEST_ENTRY);
                    region.entry(Span { address, bytes })
                },
            ));
        }
        // Before the pair, which must go first if it fails with a request under way.
        let mut keys = Vec::new();
        let inline = size_of::<[ibv_sge; MOST_ENTRIES]>() as u32;
        let mut pair = QueuePair::new(nic, None, Shape { requests: 1, inline, binds_keys: true })?;
        pair.connect(&nic.port.endpoint, pair.half)?;
        for entries in entries.chunks_mut(MOST_ENTRIES) {
            let mut wanted = sys::mlx5dv_mkey_init_attr {
                pd: nic.domain.get(),
                create_flags: sys::MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT,
                max_entries: entries.len() as u16,
            };
            // SAFETY: the regions keep the domain alive for as long as the key.
            let handle = unsafe { (mlx5.mlx5dv_create_mkey)(&raw mut wanted) };
            let handle = Object::new(handle).action(ACTION)?;
            let bytes = entries.iter().map(|entry| entry.length as usize).sum();
            let key = keys.push_mut(Self { bytes, handle, mlx5, _regions: regions.to_vec() });
            key.fill(nic, &mut pair, entries, access)?;
        }
        Ok(keys)
    }

    fn fill(
        &self,
        nic: &Nic,
        pair: &mut QueuePair,
        entries: &mut [ibv_sge],
        access: u32,
    ) -> Result<(), Fault> {
        // SAFETY: the pair is ours.
        let extended = Object::new(unsafe { (nic.calls.ibv_qp_to_qp_ex)(pair.handle.get()) });
        let extended = extended.action(ACTION)?.get();
        let (count, entries) = (entries.len() as u16, entries.as_mut_ptr());
        // SAFETY: the pair was made to bind keys, with room for the entries, and has no request
        // under way. They are copied before the last call returns.
        let posted = unsafe {
            let direct = (self.mlx5.mlx5dv_qp_ex_from_ibv_qp_ex)(extended);
            ((*extended).wr_start)(extended);
            (*extended).wr_id = 0;
            (*extended).wr_flags = sys::IBV_SEND_INLINE | sys::IBV_SEND_SIGNALED;
            ((*direct).wr_mr_list)(direct, self.handle.get(), access, count, entries);
            ((*extended).wr_complete)(extended)
        };
        status(posted).action(ACTION)?;
        let deadline = Deadline::after(TIME_TO_BIND);
        loop {
            match pair.poll() {
                (_, Some(failure)) => return Err(Fault::new(ACTION, failure)),
                (1.., None) => return Ok(()),
                _ if deadline.has_passed() => return Err(Fault::new(ACTION, "the NIC is silent")),
                _ => std::thread::yield_now(),
            }
        }
    }

    /// How peers name its start.
    pub fn far(&self) -> Far {
        // SAFETY: the key lives as long as we do.
        Far { address: 0, key: unsafe { (*self.handle.get()).rkey } }
    }
}

impl Drop for Indirect {
    fn drop(&mut self) {
        // SAFETY: the key is ours, and this is its last use.
        let returned = unsafe { (self.mlx5.mlx5dv_destroy_mkey)(self.handle.get()) };
        warn_of_leak("an indirect key", returned);
    }
}
