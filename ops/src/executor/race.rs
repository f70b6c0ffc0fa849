//! Whether a pair's input is staged or read where it is, by timing both now and then.
//!
//! Either can take twice as long as the other. It depends on whether the cores share a cache, on the
//! size of the pages and on which core has the input's lines, and a rank can ask for none of these.
//! The usual way is the faster one for an input that was just written: to read large blocks of the heap
//! in place, and to stage anything else.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::plan::Pattern;

/// For smaller blocks, a system call costs more than it can save.
const SMALLEST_ATTACHED: usize = 128 << 10;
/// From this size a block is in no cache, so a call leaves nothing to the next one.
const UNCACHED: usize = 16 << 20;
/// A block of the heap gains by staging only through the caches.
const STAGED_FROM_HEAP: Range<usize> = 2 << 10..UNCACHED;
/// Smaller blocks of the heap are usually staged, which also spares the meeting at the end.
const USUALLY_IN_PLACE: usize = 16 << 10;
/// Each has blocks up to twice as large as the one before, and the last all the rest.
const CLASSES: usize = 14;
const FLOWS: usize = 4;
/// The calls in a row that each way gets. The first meets the caches as the other left them.
const TRIES: usize = 5;
/// The calls from one race to the next. Both ranks count them, and so try the same way at once. It
/// is prime, so that the races meet different layers of a model.
const PERIOD: usize = 509;
/// A way whose calls take this much longer is not believed to speed up the program.
const SLOWEST_RIVAL: f32 = 1.5;

/// A team's races: outside the heap and in it, for each flow of data and class of sizes.
pub struct Races(Box<[[[Race; CLASSES]; FLOWS]; 2]>);

impl Default for Races {
    fn default() -> Self {
        let classes = |is_in_heap: bool| {
            std::array::from_fn(|class| Race {
                usually_stages: !is_in_heap || STAGED_FROM_HEAP.start << class < USUALLY_IN_PLACE,
                is_uncached: STAGED_FROM_HEAP.start << class >= UNCACHED,
                ..Race::default()
            })
        };
        Self(Box::new([false, true].map(|is_in_heap| [(); FLOWS].map(|()| classes(is_in_heap)))))
    }
}

impl Races {
    /// The race for such calls, if they have one.
    #[inline]
    pub fn of(
        &mut self,
        (pattern, in_place): (Pattern, bool),
        bytes: usize,
        is_in_heap: bool,
    ) -> Option<&mut Race> {
        // A reduction would copy attached operands anyway.
        let has_rival = match is_in_heap {
            true => STAGED_FROM_HEAP.contains(&bytes),
            false => bytes >= SMALLEST_ATTACHED && !pattern.reduces(),
        };
        let class = (bytes / STAGED_FROM_HEAP.start).checked_ilog2().filter(|_| has_rival)?;
        let flow = match pattern {
            Pattern::AllReduce => usize::from(in_place),
            Pattern::AllGather | Pattern::AllToAll | Pattern::ReduceScatter => 2,
            _ => 3,
        };
        Some(&mut self.0[usize::from(is_in_heap)][flow][(class as usize).min(CLASSES - 1)])
    }
}

#[derive(Default)]
pub struct Race {
    usually_stages: bool,
    is_uncached: bool,
    /// The calls since the last race began.
    calls: usize,
    last_start: Option<Instant>,
    /// Those of the usual way and of its rival, in the last race.
    results: [Times; 2],
    has_rival_won: bool,
    /// Whether the last race ended before the rival had had all its tries.
    is_cut_short: bool,
}

#[derive(Default)]
struct Times {
    /// The least seconds that a call took for a byte.
    pace: f32,
    /// The least and the most time from one call to the next.
    laps: Range<Duration>,
}

impl Race {
    /// Whether the next call is to be timed.
    pub fn is_on(&self) -> bool {
        self.calls < if self.is_cut_short { TRIES } else { 2 * TRIES }
    }

    /// Whether the next call stages its input.
    pub fn stages(&self) -> bool {
        self.takes_rival() != self.usually_stages
    }

    fn takes_rival(&self) -> bool {
        if self.is_on() { self.calls >= TRIES } else { self.has_rival_won }
    }

    /// Stages until the next race, since the other way needs a peer that takes it too.
    pub fn concede(&mut self) {
        if !self.is_on() {
            self.has_rival_won = !self.usually_stages;
        }
    }

    /// Counts a call, which has its start and its own time while the race is on.
    #[inline]
    pub fn count(&mut self, timing: Option<(Instant, Duration)>, bytes: usize) {
        if let Some((start, time)) = timing {
            self.record(start, time.as_secs_f32() / bytes as f32);
        }
        self.calls = if self.calls + 1 == PERIOD { 0 } else { self.calls + 1 };
    }

    /// Reading in place slows the program's next write of its input, which shows only in the laps.
    /// The rival has to win each of them, so an uneven program keeps to the usual way. To stay it needs
    /// only the fastest, so that one stall does not cost it a whole period.
    #[cold]
    fn record(&mut self, start: Instant, pace: f32) {
        let lap = start - self.last_start.replace(start).unwrap_or(start);
        let times = &mut self.results[self.calls / TRIES];
        *times = match self.calls % TRIES {
            0 | 1 => Times { pace, laps: Duration::MAX..Duration::ZERO },
            _ => Times {
                pace: times.pace.min(pace),
                laps: times.laps.start.min(lap)..times.laps.end.max(lap),
            },
        };
        let [usual, rival] = &self.results;
        // Such calls are long, and one tells as much as five.
        self.is_cut_short =
            self.is_uncached && self.calls == TRIES && !self.has_rival_won && pace >= usual.pace;
        if self.calls + 1 == 2 * TRIES {
            let lap = if self.has_rival_won { rival.laps.start } else { rival.laps.end };
            self.has_rival_won = lap < usual.laps.start && rival.pace < SLOWEST_RIVAL * usual.pace;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Who wins if, after a slow first one, each way's calls and the work after them take these times.
    fn rival_wins(race: &mut Race, calls: [u64; 2], work: [u64; 2]) -> bool {
        rival_wins_despite(race, calls, work, 0)
    }

    /// The same, if the rival's last lap but one has a `stall`.
    fn rival_wins_despite(race: &mut Race, calls: [u64; 2], work: [u64; 2], stall: u64) -> bool {
        let (mut now, mut last, mut taken) = (Instant::now(), None, 0);
        for call in 0..PERIOD {
            let way = usize::from(race.takes_rival());
            let cold = if last.replace(way) == Some(way) { 0 } else { 1000 };
            let time = Duration::from_micros(calls[way] + cold);
            race.count(race.is_on().then_some((now, time)), 1 << 20);
            let stall = if call == 2 * TRIES - 3 { stall } else { 0 };
            now += time + Duration::from_micros(work[way] + stall);
            taken += way;
        }
        assert!([TRIES, PERIOD - TRIES].contains(&taken));
        taken > TRIES
    }

    #[test]
    fn the_rival_has_to_speed_up_the_program_and_be_credible_in_each_race_anew() {
        let race = &mut Race::default();
        assert!(rival_wins(race, [80, 40], [30, 30]));
        assert!(!rival_wins(race, [80, 90], [30, 30]));
        assert!(rival_wins(race, [300, 200], [30, 90]));
        assert!(!rival_wins(race, [80, 40], [30, 90]));
        assert!(rival_wins(race, [80, 90], [900, 30]));
        assert!(!rival_wins(race, [80, 130], [900, 30]));
    }

    #[test]
    fn a_stall_keeps_the_rival_from_winning_but_does_not_unseat_it() {
        let race = &mut Race::default();
        assert!(!rival_wins_despite(race, [80, 40], [30, 30], 500));
        assert!(rival_wins(race, [80, 40], [30, 30]));
        assert!(rival_wins_despite(race, [80, 40], [30, 30], 500));
    }

    #[test]
    fn only_large_blocks_of_the_heap_are_usually_read_in_place_and_any_race_can_concede() {
        let races = &mut Races::default();
        for (bytes, is_in_heap, stages) in [
            (USUALLY_IN_PLACE - 1, true, true),
            (USUALLY_IN_PLACE, true, false),
            (1 << 20, false, true),
        ] {
            let race = races.of((Pattern::AllGather, false), bytes, is_in_heap).unwrap();
            assert_eq!(race.stages(), stages);
            assert!(rival_wins(race, [80, 40], [30, 30]));
            (0..2 * TRIES).for_each(|_| race.count(None, bytes));
            assert_eq!(race.stages(), !stages);
            race.concede();
            assert!(race.stages());
        }
    }

    #[test]
    fn beyond_the_caches_a_slower_rival_gets_one_call_in_each_race() {
        let races = &mut Races::default();
        let mut rival_calls = |bytes, [usual, rival]: [u64; 2]| {
            let race = races.of((Pattern::Broadcast, false), bytes, false).unwrap();
            let mut now = Instant::now();
            let calls = (0..PERIOD).filter(|_| {
                let takes_rival = race.takes_rival();
                let time = Duration::from_millis(if takes_rival { rival } else { usual });
                race.count(race.is_on().then_some((now, time)), bytes);
                now += time;
                takes_rival
            });
            calls.count()
        };
        assert_eq!(rival_calls(UNCACHED - 1, [10, 14]), TRIES);
        assert_eq!(rival_calls(UNCACHED, [10, 14]), 1);
        assert_eq!(rival_calls(UNCACHED, [10, 14]), 1);
        assert_eq!(rival_calls(UNCACHED, [10, 8]), PERIOD - TRIES);
        assert_eq!(rival_calls(UNCACHED, [10, 14]), TRIES);
    }

    #[test]
    fn only_calls_that_could_gain_have_a_race() {
        let races = &mut Races::default();
        assert!(races.of((Pattern::AllGather, false), SMALLEST_ATTACHED - 1, false).is_none());
        assert!(races.of((Pattern::AllReduce, false), 1 << 20, false).is_none());
        assert!(races.of((Pattern::AllReduce, false), 1 << 20, true).is_some());
        assert!(races.of((Pattern::Broadcast, false), usize::MAX, false).is_some());
        assert!(races.of((Pattern::Broadcast, false), usize::MAX, true).is_none());
    }
}
