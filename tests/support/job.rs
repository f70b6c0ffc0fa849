//! Runs part of a test on ranks that are real processes.
//!
//! Each rank is this test binary, started again for the same test. There the test runs up to the
//! job that the rank belongs to, skipping earlier ones, and exits when the rank's closure returns.
//! So whatever only the parent may do goes in the closure that supervises.

use std::cell::Cell;
use std::process::{Command, Stdio};
use std::sync::{RwLock, mpsc};
use std::time::Duration;

use symheap::{Job, Launcher, World};

use super::board;

const JOB: &str = "TEST_JOB";
const STARTED: &str = "started";

/// Far above what any job needs, so that it ends only hangs.
const WATCHDOG: Duration = Duration::from_secs(240);

/// Held for writing by a job that needs the cores to itself.
static MACHINE: RwLock<()> = RwLock::new(());

thread_local! {
    static JOBS_SO_FAR: Cell<usize> = const { Cell::new(0) };
}

/// The rank that this process is.
pub fn own_rank() -> usize {
    std::env::var("RANK").unwrap().parse().unwrap()
}

/// Whether this process is a rank, not the test that started it.
pub fn is_rank() -> bool {
    std::env::var_os(JOB).is_some()
}

pub struct Ranks {
    size: usize,
    variables: Vec<(String, String)>,
    wrapper: Vec<String>,
    is_exclusive: bool,
}

impl Ranks {
    pub fn new(size: usize) -> Self {
        let variables = vec![("SYMHEAP_TIMEOUT".to_owned(), "60".to_owned())];
        Self { size, variables, wrapper: Vec::new(), is_exclusive: false }
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.push((name.to_owned(), value.to_string()));
        self
    }

    /// Starts each rank through a command that ends by executing its remaining arguments.
    pub fn wrapped(self, command: &[&str]) -> Self {
        Self { wrapper: command.iter().map(ToString::to_string).collect(), ..self }
    }

    /// Keeps this binary's other jobs from running meanwhile.
    pub fn exclusive(self) -> Self {
        Self { is_exclusive: true, ..self }
    }

    /// Runs `rank` on each rank of a world. All must succeed.
    pub fn run(self, rank: impl FnOnce(World)) {
        self.run_unjoined(|| rank(World::from_env().unwrap()));
    }

    /// As `run`, for ranks that join by themselves.
    pub fn run_unjoined(self, rank: impl FnOnce()) {
        let size = self.size;
        self.supervise(rank, |job| {
            assert_eq!(job.wait().unwrap(), [], "of {size} ranks");
            assert!(board::has(STARTED), "the ranks never reached their job");
        });
    }

    /// Runs `rank` in each process, and `parent` here. A failed rank does not stop the others.
    pub fn supervise(self, rank: impl FnOnce(), parent: impl FnOnce(Job)) {
        let index = JOBS_SO_FAR.replace(JOBS_SO_FAR.get() + 1).to_string();
        match std::env::var(JOB) {
            Ok(job) if job == index => {
                board::post(STARTED, "");
                rank();
                std::process::exit(0);
            }
            Ok(_) => {}
            Err(_) => self.launch(&index, Box::new(parent)),
        }
    }

    fn launch(self, index: &str, parent: Box<dyn FnOnce(Job) + '_>) {
        let _shared = (!self.is_exclusive).then(|| MACHINE.read());
        let _exclusive = self.is_exclusive.then(|| MACHINE.write());
        let test = std::thread::current().name().unwrap().to_owned();
        let binary = std::env::current_exe().unwrap().to_str().unwrap().to_owned();
        let _board = board::Board::new();
        let mut words = self.wrapper;
        words.extend(
            [&binary, &test, "--exact", "--nocapture", "--include-ignored"].map(str::to_owned),
        );
        let command = |_| {
            let mut command = Command::new(&words[0]);
            command
                .args(&words[1..])
                .envs(self.variables.clone())
                .env(JOB, index)
                .env(board::VARIABLE, board::directory())
                .stdout(Stdio::null());
            command
        };
        let job = Launcher::new(self.size).keep_going(true).spawn(command).unwrap();
        let (signaller, (_running, ended)) = (job.signaller(), mpsc::channel::<()>());
        std::thread::spawn(move || {
            if ended.recv_timeout(WATCHDOG) == Err(mpsc::RecvTimeoutError::Timeout) {
                signaller.send(libc::SIGKILL);
            }
        });
        parent(job);
    }
}
