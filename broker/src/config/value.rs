//! Reading one value, wherever it came from. Each error says what to write instead.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;

use crate::engine::Quoted;

/// A value as it was written. A number in a file is its digits, as it would be in the environment.
#[derive(Clone, Debug)]
pub enum Value {
    Text(String),
    List(Vec<Value>),
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::List(items) => items.iter().try_for_each(|item| write!(f, "{item},")),
        }
    }
}

impl Value {
    pub fn text(&self) -> Result<&str, String> {
        match self {
            Self::Text(text) if text.trim().is_empty() => {
                Err("it is empty; give a value, or leave it out".into())
            }
            Self::Text(text) => Ok(text.trim()),
            Self::List(_) => Err("it is a list; give one value, without [ ]".into()),
        }
    }

    /// The items of a list, or of text with commas.
    pub fn list<T>(&self, read: impl Fn(&Self) -> Result<T, String>) -> Result<Vec<T>, String> {
        match self {
            Self::List(items) => items.iter().map(read).collect(),
            Self::Text(text) => {
                let items = text.split(',').filter(|item| !item.trim().is_empty());
                items.map(|item| read(&Self::Text(item.into()))).collect()
            }
        }
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, String> {
        let text = self.text()?;
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        chosen.map(|&(_, value)| value).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            format!("{} is not a choice; use {}", Quoted(text), names.join(" or "))
        })
    }

    pub fn flag(&self) -> Result<bool, String> {
        self.choice(&[("true", true), ("false", false)])
    }

    pub fn number(&self, range: RangeInclusive<u64>) -> Result<u64, String> {
        self.within(
            range,
            "whole number",
            "5",
            |text| text.parse().ok(),
            |number| number.to_string(),
        )
    }

    /// In bytes.
    pub fn size(&self, range: RangeInclusive<u64>) -> Result<u64, String> {
        let read = |text: &str| text.parse::<ByteSize>().ok().map(|size| size.0);
        self.within(range, "size", "\"64MiB\"", read, |bytes| ByteSize(bytes).to_string())
    }

    /// In milliseconds.
    pub fn duration(&self, range: RangeInclusive<u64>) -> Result<u64, String> {
        let read = |text: &str| humantime::parse_duration(text).ok()?.as_millis().try_into().ok();
        let show = |millis| humantime::format_duration(Duration::from_millis(millis)).to_string();
        self.within(range, "time", "\"30s\" or \"2h\", with its unit", read, show)
    }

    fn within(
        &self,
        range: RangeInclusive<u64>,
        what: &str,
        example: &str,
        read: fn(&str) -> Option<u64>,
        show: fn(u64) -> String,
    ) -> Result<u64, String> {
        let text = self.text()?;
        match read(text) {
            None => Err(format!("{} is not a {what}; write one like {example}", Quoted(text))),
            Some(value) if value < *range.start() => Err(format!(
                "{} is too little; use at least {}",
                Quoted(text),
                show(*range.start())
            )),
            Some(value) if value > *range.end() => {
                Err(format!("{} is too much; use at most {}", Quoted(text), show(*range.end())))
            }
            Some(value) => Ok(value),
        }
    }
}
