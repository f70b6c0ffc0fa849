//! A progress bar on standard error, if that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// It is drawn only when a method is called, so it takes no time from a measurement.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(steps: usize, is_shown: bool) -> Self {
        let bar = if is_shown { ProgressBar::new(steps as u64) } else { ProgressBar::hidden() };
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}");
        let style = style.expect("the template is valid");
        Self(bar.with_style(style).with_finish(ProgressFinish::AndClear))
    }

    pub fn start_step(&self, name: String) {
        self.0.set_message(name);
    }

    /// Takes the bar off the screen while `print` runs.
    pub fn finish_step<R>(&self, print: impl FnOnce() -> R) -> R {
        self.0.inc(1);
        self.0.suspend(print)
    }
}
