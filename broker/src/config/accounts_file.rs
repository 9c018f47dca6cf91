//! The accounts that `motemq account` makes: a file in the data folder, in the config file's form.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::accounts::SECTION;
use crate::access::Secret;

pub const NAME: &str = "accounts.toml";
/// Writers lock this file, since a running broker holds the lock on the folder itself.
const LOCK: &str = "accounts.lock";
const TEMPORARY: &str = "accounts.new";
const HEADING: &str = "# MoteMQ's accounts. A running broker follows changes to this file.\n";

/// The file's text, locked against other writers.
pub struct AccountsFile {
    folder: PathBuf,
    text: String,
    _lock: File,
}

impl AccountsFile {
    pub fn open(folder: &Path) -> io::Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let lock = create(folder, LOCK)?;
        lock.lock()?;
        let text = match fs::read_to_string(folder.join(NAME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => HEADING.into(),
            read => read?,
        };
        Ok(Self { folder: folder.into(), text, _lock: lock })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn add(&mut self, key: &str, secret: &Secret, rules: &[(&str, &[String])]) {
        let (key, secret) = (quoted(key), quoted(secret.expose()));
        self.text += &format!("\n[{SECTION}.{key}]\nsecret = {secret}\n{}", lines_of(rules));
    }

    /// Puts a secret in place of an account's secret or password hash, and keeps the rest.
    pub fn set_secret(&mut self, key: &str, secret: &Secret) {
        let Ok(file) = DeTable::parse(&self.text) else { return };
        let Some((name, table)) = find(file.get_ref(), key) else { return };
        let entries = table.get_ref().as_table();
        let old = ["secret", "password_hash"].iter().find_map(|it| entries?.get_key_value(*it));
        let new = format!("secret = {}", quoted(secret.expose()));
        match old.map(|(name, value)| name.span().start..value.span().end) {
            Some(old) => self.text.replace_range(old, &new),
            None => {
                let heading = name.span().end;
                let end =
                    self.text[heading..].find('\n').map_or(self.text.len(), |it| heading + it);
                self.text.insert_str(end, &format!("\n{new}"));
            }
        }
    }

    /// Replaces those of an account's settings that have one of these `names` with `rules`.
    #[cfg(feature = "api")]
    pub fn set_rules(&mut self, key: &str, names: &[&str], rules: &[(&str, &[String])]) {
        let Ok(file) = DeTable::parse(&self.text) else { return };
        let Some((heading, table)) = find(file.get_ref(), key) else { return };
        let entries = || table.get_ref().as_table().into_iter().flatten();
        let last =
            entries().map(|(_, value)| value.span().end).fold(heading.span().end, usize::max);
        let mut old =
            Vec::from_iter(entries().filter(|(name, _)| names.contains(&&**name.get_ref())));
        old.sort_by_key(|(name, _)| std::cmp::Reverse(name.span().start));
        let old = Vec::from_iter(
            old.iter().map(|(name, value)| self.lines(name.span().start..value.span().end)),
        );
        let end = self.lines(last..last).end;
        let line_break = if self.text[..end].ends_with('\n') { "" } else { "\n" };
        self.text.insert_str(end, &[line_break, &lines_of(rules)].concat());
        old.into_iter().for_each(|lines| self.text.replace_range(lines, ""));
    }

    /// Removes the lines of an account's table, and keeps the formatting of the rest.
    pub fn remove(&mut self, key: &str) {
        let Ok(file) = DeTable::parse(&self.text) else { return };
        let Some((name, table)) = find(file.get_ref(), key) else { return };
        let values = table.get_ref().as_table().into_iter().flat_map(DeTable::values);
        let end = values.map(|value| value.span().end).fold(name.span().end, usize::max);
        let Range { start, end } = self.lines(name.span().start..end);
        let start = start - usize::from(self.text[..start].ends_with("\n\n"));
        self.text.replace_range(start..end, "");
    }

    /// Replaces the file in one step, so that neither a broker nor a power cut sees half of it.
    pub fn save(self) -> io::Result<()> {
        let mut file = create(&self.folder, TEMPORARY)?;
        file.write_all(self.text.as_bytes())?;
        file.sync_all()?;
        fs::rename(self.folder.join(TEMPORARY), self.folder.join(NAME))?;
        File::open(&self.folder)?.sync_all()
    }

    /// Widens a part of the text to whole lines.
    fn lines(&self, Range { start, end }: Range<usize>) -> Range<usize> {
        let start = self.text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        start..self.text[end..].find('\n').map_or(self.text.len(), |newline| end + newline + 1)
    }
}

fn lines_of(rules: &[(&str, &[String])]) -> String {
    let line = |(name, items): &(&str, &[String])| {
        let items: Vec<_> = items.iter().map(|item| quoted(item)).collect();
        format!("{name} = [{}]\n", items.join(", "))
    };
    rules.iter().map(line).collect()
}

/// An account's key and table, as they stand in the file.
fn find<'a, 'i>(
    file: &'a DeTable<'i>,
    key: &str,
) -> Option<(&'a Spanned<DeString<'i>>, &'a Spanned<DeValue<'i>>)> {
    file.get(SECTION)?.get_ref().as_table()?.get_key_value(key)
}

/// Makes a file that only the folder's owner can read, also when root is the one who makes it.
fn create(folder: &Path, name: &str) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600);
    // Without `NOFOLLOW`, the folder's owner could make root write through a symbolic link.
    let file =
        options.custom_flags(rustix::fs::OFlags::NOFOLLOW.bits() as i32).open(folder.join(name))?;
    let owner = fs::metadata(folder)?;
    if rustix::process::geteuid().is_root() {
        fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
    }
    Ok(file)
}

/// Quotes `text` for TOML. A JSON string is a valid TOML string.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
