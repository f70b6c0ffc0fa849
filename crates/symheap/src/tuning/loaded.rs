//! A rank's tuning file at start-up, until the world has settled on its choices.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use symheap_core::{Error, Fault, Rank, Result};
use symheap_ops::{digest, warn};

use super::section::Route;
use super::{File, Hardware, Scope, Section};
use crate::world::Devices;
use crate::{Lane, MemoryKind, Topology};

pub struct Loaded {
    path: PathBuf,
    sections: Vec<Section>,
}

/// What a rank tells the others of its file.
#[derive(Serialize, Deserialize)]
pub struct Label {
    path: String,
    /// Of the choices, so that the file's name, spacing and notes do not count.
    checksum: u64,
}

impl Loaded {
    pub fn read(rank: Rank, path: &Path) -> Result<Self> {
        let file = File::read(path).map_err(|cause| {
            let remedy = "make one with `symheap tune -o NEW_FILE`, or unset SYMHEAP_TUNING";
            Fault::new(format!("use the tuning file {path:?}"), format!("{cause}; {remedy}"))
                .on(rank)
        })?;
        let mut sections = file.teams;
        sections.iter_mut().flat_map(|it| &mut it.entries).for_each(|entry| entry.measured = None);
        Ok(Self { path: path.to_owned(), sections })
    }

    pub fn label(&self) -> Label {
        let text = serde_json::to_vec(&self.sections).unwrap_or_default();
        let checksum = digest(text.into_iter().map(u64::from));
        Label { path: self.path.to_string_lossy().into_owned(), checksum }
    }

    /// Fails, alike on all ranks, unless all have the same choices or none has a file.
    pub fn compare(labels: &[Option<Label>]) -> Result<()> {
        let checksum = |rank: usize| labels[rank].as_ref().map(|label| label.checksum);
        let Some(odd) = (0..labels.len()).find(|&rank| checksum(rank) != checksum(0)) else {
            return Ok(());
        };
        let describe =
            |Label { path, checksum }: &Label| format!("{path:?} (checksum {checksum:016x})");
        let side =
            |rank: usize| (Rank::new(rank), labels[rank].as_ref().map_or("none".into(), describe));
        Err(Error::mismatch("start-up", "tuning file (SYMHEAP_TUNING)", [0, odd].map(side)))
    }

    /// One section for each kind of team that this world can have: that of rank 0's hardware, or
    /// else the last. `hardware` is each rank's. One rank `warns` of what does not suit.
    pub fn settle(
        self,
        warns: bool,
        hardware: &[Hardware],
        (devices, topology): (Option<&Devices>, &Topology),
    ) -> Vec<Section> {
        let Self { path, sections } = self;
        let gpus = devices.map(|it| it.gpu.driver().device().vendor.name());
        let can_occur = |scope: &Scope| {
            let link = if scope.is_on_gpu() { topology.device_link() } else { topology.link() };
            scope.ranks <= hardware.len()
                && (!scope.is_on_gpu() || gpus == Some(scope.driver.name()))
                && (scope.link == Route::Mapped || link == Some(scope.link.name()))
        };
        let suits = |section: &Section| section.hardware.difference(&hardware[0]).is_none();
        let (first, mut chosen) = (sections.first().map(Section::scope), HashMap::new());
        for section in sections.into_iter().filter(|section| can_occur(&section.scope())) {
            if !chosen.get(&section.scope()).is_some_and(suits) {
                chosen.insert(section.scope(), section);
            }
        }
        let mut sections = Vec::from_iter(chosen.into_values());
        sections.sort_by_cached_key(|section| section.scope().to_string());
        // Programs and launchers make worlds of one for which no file is meant.
        let is_idle = hardware.len() > 1 && !sections.iter().any(|it| fits(it.scope(), topology));
        let idle = is_idle.then(|| {
            let example = first.map(|scope| format!(", but some for {scope}")).unwrap_or_default();
            format!("has no choices for this job's teams{example}, so the defaults are used")
        });
        if let Some(remark) = idle.or_else(|| misfit(&sections, hardware)).filter(|_| warns) {
            warn(format!("the tuning file {path:?} {remark}; run `symheap tune` as this job runs"));
        }
        sections
    }
}

/// Whether some rank maps enough others for a domain of such a team.
fn fits(scope: Scope, topology: &Topology) -> bool {
    let memory = if scope.is_on_gpu() { MemoryKind::Device } else { MemoryKind::Host };
    let ranks = 0..topology.locations().len();
    let maps = |from, to| matches!(topology.lane(from, to, memory), Some(Lane::Own | Lane::Mapped));
    let mapped_by = |from| ranks.clone().filter(|&to| maps(from, to)).count();
    ranks.clone().any(|from| mapped_by(from) >= scope.ranks.div_ceil(scope.domains))
}

fn misfit(sections: &[Section], hardware: &[Hardware]) -> Option<String> {
    sections.iter().find_map(|section| {
        hardware.iter().enumerate().find_map(|(rank, here)| {
            let [name, theirs, ours] = section.hardware.difference(here)?;
            Some(format!(
                "is from other hardware: its {name} is {theirs:?}, and that of rank {rank} is \
                 {ours:?}. Its choices are used, and may be slower than the defaults"
            ))
        })
    })
}
