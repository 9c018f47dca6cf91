//! What an import tells its user.

use std::fmt::{self, Display};

/// What an import carried over, and what it did not. It displays as text for people.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// A line for each kind of thing that was carried over.
    pub carried: Vec<String>,
    /// A line for each thing that was not, with what to do instead.
    pub not_carried: Vec<String>,
    /// What else to know before the broker starts.
    pub notes: Vec<String>,
}

impl Report {
    pub(super) fn carry(&mut self, what: impl Display) {
        self.carried.push(one_line(&what));
    }

    pub(super) fn leave_out(&mut self, what: impl Display, advice: impl Display) {
        let line = one_line(&format_args!("{what}: {advice}"));
        // A rule is met once for each account that it applies to.
        if !self.not_carried.contains(&line) {
            self.not_carried.push(line);
        }
    }

    pub(super) fn note(&mut self, what: impl Display) {
        self.notes.push(one_line(&what));
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            ("Carried", &self.carried),
            ("Not carried", &self.not_carried),
            ("Notes", &self.notes),
        ];
        for (heading, lines) in parts.into_iter().filter(|(_, lines)| !lines.is_empty()) {
            writeln!(f, "{heading}:")?;
            lines.iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        Ok(())
    }
}

/// A number and its noun, as in "1 session" or "2 sessions".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Names come from clients, and must not steer a terminal.
fn one_line(text: &dyn Display) -> String {
    text.to_string().replace(char::is_control, "\u{FFFD}")
}
