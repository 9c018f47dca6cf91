//! A progress bar. The usual crate for that links the maths library, which would add 300 KiB to
//! the resident memory of every broker.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

const WIDTH: usize = 30;
const REDRAW: Duration = Duration::from_millis(100);
const CLEAR_LINE: &str = "\r\x1b[2K";

/// One line on standard error, if that is a terminal. It vanishes when dropped.
pub struct Progress {
    phase: &'static str,
    /// When to draw next. The first draw is delayed, so that quick work shows no bar.
    draw_at: Option<Instant>,
}

impl Progress {
    pub fn new(phase: &'static str) -> Self {
        Self { phase, draw_at: stderr().is_terminal().then(|| Instant::now() + REDRAW) }
    }

    /// `done` is from 0 to 1.
    pub fn show(&mut self, done: f64, note: impl Display) {
        if self.draw_at.is_some_and(|at| at <= Instant::now()) {
            self.draw_at = Some(Instant::now() + REDRAW);
            let percent = ((100.0 * done) as usize).min(100);
            let bar = "#".repeat(percent * WIDTH / 100);
            // A failure to draw must not stop the work.
            let _ =
                write!(stderr(), "{CLEAR_LINE}{} [{bar:WIDTH$}] {percent:3}% {note}", self.phase);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.draw_at.is_some() {
            let _ = write!(stderr(), "{CLEAR_LINE}");
        }
    }
}
