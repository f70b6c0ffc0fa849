//! The memory and the registers of a world's queue pairs.
//!
//! To free or unmap either may wait for every kernel of the GPU. So a pair that goes leaves its
//! *berth* to the next, and all go with the world.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use symheap_core::{Doorbell, Driver, Fault, lock};
use symheap_device::queue::{COMPLETION_BYTES, Site, WORK_BYTES, payload_bytes};
use symheap_gpu::Gpu;

use crate::devx::Devx;
use crate::doorbell::Register;
use crate::memory::{HostSlab, PAGE, Slab, Spot};

/// Each doorbell record has a cache line.
const RECORD_BYTES: usize = 128;
/// It follows the word of the receive queue.
const SEND_WORD: usize = 4;

/// A NIC's registers serve all of the host's processes.
const MOST_REGISTERS: usize = 1024;

/// Where a berth's parts are, from its start. The ring is first.
#[derive(Clone, Copy)]
struct Plan {
    depth: usize,
    completions: usize,
    completion_record: usize,
    record: usize,
    payload: usize,
    bytes: usize,
}

impl Plan {
    fn new(depth: usize) -> Self {
        let completions = depth * WORK_BYTES;
        let completion_record = completions + depth * COMPLETION_BYTES;
        let (record, payload) = (completion_record + RECORD_BYTES, completion_record + PAGE);
        let bytes = (payload + payload_bytes(depth)).next_multiple_of(PAGE);
        Self { depth, completions, completion_record, record, payload, bytes }
    }

    /// What a new pair has from its completions to its records.
    fn blank(self) -> Vec<u8> {
        let mut blank = vec![0xff; self.completion_record - self.completions];
        blank.resize(blank.len() + 2 * RECORD_BYTES, 0);
        blank
    }
}

#[derive(Clone)]
struct Room {
    address: usize,
    plan: Plan,
    slab: Arc<Slab>,
    /// If the host rings: where the doorbell record is instead.
    host_record: Option<(Arc<HostSlab>, usize)>,
}

/// All that one queue pair needs.
#[derive(Clone)]
pub struct Berth {
    room: Room,
    pub register: Arc<Register>,
}

impl Berth {
    pub fn log_depth(&self) -> u32 {
        self.room.plan.depth.ilog2()
    }

    pub fn ring(&self) -> Spot {
        self.spot(0)
    }

    /// The completion queue, and its record.
    pub fn completions(&self) -> [Spot; 2] {
        [self.room.plan.completions, self.room.plan.completion_record].map(|at| self.spot(at))
    }

    pub fn record(&self) -> Spot {
        let on_host = self.room.host_record.as_ref().map(|(slab, offset)| slab.spot(*offset));
        on_host.unwrap_or_else(|| self.spot(self.room.plan.record))
    }

    fn spot(&self, offset: usize) -> Spot {
        self.room.slab.spot(self.room.address + offset)
    }

    /// The send word of the record, if the host rings.
    pub fn watched(&self) -> Option<&AtomicU32> {
        let (slab, offset) = self.room.host_record.as_ref()?;
        // SAFETY: the word is aligned and lives as long as we do. Kernels store it whole.
        Some(unsafe { AtomicU32::from_ptr((slab.memory.host() + offset + SEND_WORD) as *mut u32) })
    }

    pub fn site(&self, number: u32) -> Site {
        let Room { address, plan, slab, host_record } = &self.room;
        let on_host = host_record.as_ref().map(|(slab, offset)| slab.memory.device() + offset);
        Site {
            ring: *address,
            completions: address + plan.completions,
            record: on_host.unwrap_or(address + plan.record) + SEND_WORD,
            bell: self.register.on_gpu(),
            payload: address + plan.payload,
            payload_key: slab.region.local_key(),
            number,
            depth: plan.depth as u64,
        }
    }
}

struct Stock {
    /// Those that no berth has yet.
    rooms: Vec<Room>,
    registers: Vec<Arc<Register>>,
}

pub struct Pool {
    /// Never held during a call to a driver.
    free: Mutex<Vec<Berth>>,
    stock: Mutex<Stock>,
    plan: Plan,
    doorbell: Doorbell,
    devx: Arc<Devx>,
    gpu: Arc<Gpu>,
}

impl Pool {
    /// `first` is mapped if kernels ring.
    pub fn new(
        (devx, gpu): (Arc<Devx>, Arc<Gpu>),
        depth: usize,
        doorbell: Doorbell,
        first: Register,
    ) -> Self {
        let stock = Stock { rooms: Vec::new(), registers: vec![Arc::new(first)] };
        let (free, stock) = (Mutex::default(), Mutex::new(stock));
        Self { free, stock, plan: Plan::new(depth), doorbell, devx, gpu }
    }

    /// Builds `count` berths ahead of their pairs.
    pub fn provide(&self, count: usize) -> Result<(), Fault> {
        (0..count).try_for_each(|built| self.build(count - built).map(|it| self.put_back(it)))
    }

    /// A berth as a new pair needs it. The caller will want `wanted` in all, from this one on.
    pub fn take(&self, wanted: usize) -> Result<Berth, Fault> {
        let used = lock(&self.free).pop();
        let berth = used.map_or_else(|| self.build(wanted), Ok)?;
        berth.watched().inspect(|word| word.store(0, Ordering::SeqCst));
        let (blank, to) = (self.plan.blank(), berth.room.address + self.plan.completions);
        // SAFETY: those bytes are the berth's, which no pair has. A copy needs no multiprocessor.
        match unsafe { self.gpu.copy(blank.as_ptr() as usize, to, blank.len()) } {
            Ok(()) => Ok(berth),
            Err(fault) => {
                self.put_back(berth);
                Err(fault)
            }
        }
    }

    /// No pair has it.
    pub fn put_back(&self, berth: Berth) {
        lock(&self.free).push(berth);
    }

    fn build(&self, wanted: usize) -> Result<Berth, Fault> {
        let mut stock = lock(&self.stock);
        let register = self.register(&mut stock.registers)?;
        loop {
            match stock.rooms.pop() {
                Some(room) => return Ok(Berth { room, register }),
                None => stock.rooms = self.rooms(wanted)?,
            }
        }
    }

    /// One that no berth has, or if there are to be no more, the one that the fewest share.
    fn register(&self, all: &mut Vec<Arc<Register>>) -> Result<Arc<Register>, Fault> {
        if let Some(unused) = all.last().filter(|it| Arc::strong_count(it) == 1) {
            return Ok(unused.clone());
        }
        let sharable = all.iter().filter(|register| register.is_uncached);
        let shared = sharable.min_by_key(|it| Arc::strong_count(it)).cloned();
        if let Some(shared) = shared.as_ref().filter(|_| all.len() >= MOST_REGISTERS) {
            return Ok(shared.clone());
        }
        match Register::for_sending(&self.devx) {
            Ok(register) => Ok(all.push_mut(self.prepare(register)?).clone()),
            Err(fault) => shared.ok_or(fault),
        }
    }

    fn prepare(&self, mut register: Register) -> Result<Arc<Register>, Fault> {
        if self.doorbell == Doorbell::BlueFlame {
            register.map(&self.gpu).map_err(|Fault { action, cause }| {
                Fault::new(action, format!("{cause}; set SYMHEAP_DOORBELL=record"))
            })?;
        }
        Ok(Arc::new(register))
    }

    /// `wanted` or more.
    fn rooms(&self, wanted: usize) -> Result<Vec<Room>, Fault> {
        let (Self { devx, gpu, .. }, plan) = (self, self.plan);
        let slab = Arc::new(Slab::new(devx, gpu, wanted * plan.bytes)?);
        let (start, count) = (slab.region.span.address, slab.region.span.bytes / plan.bytes);
        let records = || HostSlab::new(devx, gpu, count * RECORD_BYTES).map(Arc::new);
        let records = (self.doorbell == Doorbell::Record).then(records).transpose()?;
        let room = |index| Room {
            address: start + index * plan.bytes,
            plan,
            slab: slab.clone(),
            host_record: records.clone().map(|records| (records, index * RECORD_BYTES)),
        };
        Ok((0..count).map(room).collect())
    }
}
