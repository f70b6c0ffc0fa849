//! Decides what of a rank's journal is written, and when.
//!
//! Everything is, until the file is three quarters full. The rest is kept for the moments that one
//! opens a trace for: a stall, a failure and the end, each with the spans that led up to it.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::json;
use symheap_core::{Error, ForkGuard};

use super::journal::{Journal, Pick};
use super::text::{LONGEST_SPAN, Text, quoted};
use super::{Clock, Seat, TraceFile};

/// A rank that is killed loses about this much.
pub const PERIOD: Duration = Duration::from_millis(20);

/// A span that has been open for this long is a stall.
const STALL: Duration = Duration::from_secs(1);

/// The most spans that are kept of what led up to a stall, a failure or the end.
const TAIL: u64 = 4096;

/// Why a recorder is asked to write.
#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    Start,
    Period,
    Failure {
        team: u32,
        error: &'a Error,
    },
    /// With the name of the mark. Nothing is written afterwards.
    End(&'static str),
}

pub struct Recorder {
    file: TraceFile,
    seat: Seat,
    limit: u64,
    fork: ForkGuard,
    journal: Mutex<Journal>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// Marks and names that have yet to be written.
    notes: String,
    is_full: bool,
    has_ended: bool,
    has_warned: bool,
}

impl Recorder {
    pub fn new(file: TraceFile, seat: Seat, clock: Clock, limit: u64) -> Self {
        let (journal, progress) = (Mutex::new(Journal::new(clock)), Mutex::default());
        Self { file, seat, limit, fork: ForkGuard::new(), journal, progress }
    }

    /// `None` in a forked child, where the lock may be held by a thread that is gone.
    pub fn journal(&self) -> Option<MutexGuard<'_, Journal>> {
        (!self.fork.is_forked()).then(|| self.own_journal())
    }

    fn own_journal(&self) -> MutexGuard<'_, Journal> {
        self.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A trace that cannot be written fails no call: it warns once, and counts what is lost.
    pub fn write(&self, occasion: Occasion<'_>) {
        let Some(now) = self.journal().map(|mut journal| journal.now()) else { return };
        let mut progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        if progress.has_ended {
            return;
        }
        progress.has_ended = matches!(occasion, Occasion::End(_));
        progress.notes += &self.note(occasion, now).lines;
        if let Err(error) = self.append(&mut progress, occasion, now)
            && (error.kind() != io::ErrorKind::TimedOut || progress.has_ended)
            && !std::mem::replace(&mut progress.has_warned, true)
        {
            let (rank, file) = (self.seat.rank.index(), self.file.path().display());
            crate::warn(format!(
                "rank {rank} cannot write to {file}, so part of the trace is lost: {error}"
            ));
        }
    }

    fn text(&self) -> Text {
        // Worlds that know nothing of each other share a file, so each takes a random range of ids.
        let Seat { rank, size, world, .. } = self.seat;
        Text::new(1 + world % (i32::MAX as u64 - size as u64) + rank.index() as u64)
    }

    fn note(&self, occasion: Occasion<'_>, now: i64) -> Text {
        let (mut text, Seat { rank, size, ordinal, .. }) = (self.text(), self.seat);
        match occasion {
            Occasion::Start => {
                let name = match ordinal {
                    0 => format!("rank {rank} of {size}"),
                    _ => format!("rank {rank} of {size} in world {}", ordinal + 1),
                };
                text.name_process(&name, ordinal as usize * size + rank.index());
                let host = quoted(rustix::system::uname().nodename().to_string_lossy());
                let (rank, process) = (rank.index(), std::process::id());
                text.mark(
                    "joined",
                    now,
                    &json!({ "rank": rank, "host": host, "process": process }),
                );
            }
            Occasion::Period => {}
            Occasion::Failure { team, error } => {
                text.mark("failed", now, &json!({ "team": team, "error": quoted(error) }));
            }
            Occasion::End(name) => text.mark(name, now, &json!({})),
        }
        text
    }

    fn append(&self, progress: &mut Progress, occasion: Occasion<'_>, now: i64) -> io::Result<()> {
        let ago = |time: Duration| now - time.as_nanos() as i64;
        let (is_urgent, patience) = match occasion {
            Occasion::Start | Occasion::Period => (false, PERIOD),
            // An error must not be held up for long, and the next period tries again.
            Occasion::Failure { .. } => (true, Duration::from_millis(100)),
            Occasion::End(_) => (true, Duration::from_secs(5)),
        };
        let (has_news, is_stalled) = {
            let journal = self.own_journal();
            let is_busy = journal.has_whole_spans() || journal.has_hidden_since(ago(PERIOD));
            (
                journal.has_ends() || (is_busy && !progress.is_full),
                journal.has_hidden_since(ago(STALL)),
            )
        };
        if !has_news && !is_stalled && progress.notes.is_empty() {
            return Ok(());
        }

        let turn = self.file.turn(patience)?;
        let (bytes, mut text) = (turn.bytes()?, self.text());
        text.lines = std::mem::take(&mut progress.notes);
        let spans_until =
            |eighths: u64| (self.limit / 8 * eighths).saturating_sub(bytes) / LONGEST_SPAN;
        let tail = TAIL.min(self.limit / 16 / self.seat.size as u64 / LONGEST_SPAN);
        let room = spans_until(6);
        if room == 0 && !std::mem::replace(&mut progress.is_full, true) {
            text.mark("the trace is full", now, &json!({}));
        }
        let pick = match room {
            _ if is_urgent => Pick::Newest(room.max(tail.min(spans_until(8) / 2)) as usize),
            1.. => Pick::Oldest(room as usize),
            0 if is_stalled => Pick::Newest(tail.min(spans_until(7)) as usize),
            0 => Pick::OnlyEnds,
        };
        let batch = self.own_journal().take(pick, if is_urgent { i64::MAX } else { ago(PERIOD) });
        text.add(&batch);
        if batch.dropped > 0 {
            text.mark("dropped events", now, &json!({ "count": batch.dropped }));
        }
        let fits = bytes + text.lines.len() as u64 <= self.limit;
        let appended = if fits { turn.append(text.lines) } else { Ok(()) };
        if !fits || appended.is_err() {
            self.own_journal().lose(batch.dropped + batch.whole.len() as u64);
        }
        appended
    }
}
