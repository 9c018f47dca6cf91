//! Builds the text of a config file.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;

#[derive(Default)]
pub struct SettingsText {
    /// The lines of each section. The top of the file is the section with no name.
    sections: BTreeMap<&'static str, String>,
    tables: String,
}

impl SettingsText {
    /// Each key may be set once.
    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        let (section, name) = key.split_once('.').unwrap_or(("", key));
        *self.sections.entry(section).or_default() += &line(name, value);
    }

    /// Appends a whole table, with its heading.
    pub fn add_table(&mut self, table: &str) {
        self.tables.extend(["\n", table]);
    }
}

impl fmt::Display for SettingsText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# Made by motemq import mosquitto. The manual's settings.md has every key.")?;
        for (name, lines) in &self.sections {
            match *name {
                "" => write!(f, "\n{lines}"),
                _ => write!(f, "\n[{name}]\n{lines}"),
            }?;
        }
        f.write_str(&self.tables)
    }
}

/// A line of TOML. JSON's strings, numbers and lists are valid TOML.
pub fn line(name: &str, value: impl Into<Value>) -> String {
    format!("{name} = {}\n", value.into())
}
