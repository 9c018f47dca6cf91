//! Mosquitto's password file: a line of `NAME:HASH` for each user.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Report, source};
use crate::access::{PasswordHash, check_key};
use crate::engine::Quoted;
use crate::error::Error;

/// Returns each user, with its hash if that can be used.
pub fn read(path: &Path, report: &mut Report) -> Result<BTreeMap<String, Option<String>>, Error> {
    let mut users = BTreeMap::new();
    for (position, line) in source::read_lines(path)? {
        let mut fields = line.split(':').map(str::trim_ascii);
        let Some((name, hash)) = fields.next().zip(fields.next()) else {
            report.leave_out(position, "it is not NAME:HASH, so Mosquitto ignores it too");
            continue;
        };
        if let Err(why) = check_key(name) {
            report.leave_out(position, format_args!("{why}, in a new account for that user"));
            continue;
        }
        let parsed = PasswordHash::parse(hash).inspect_err(|why| {
            let advice = format_args!(
                "the password of {}: {why}; set it with motemq account rotate NAME --secret-stdin",
                Quoted(name)
            );
            report.leave_out(&position, advice);
        });
        if users.insert(name.to_owned(), parsed.ok().map(|_| hash.to_owned())).is_some() {
            report.note(format_args!("{position} replaces an earlier line for {}.", Quoted(name)));
        }
    }
    Ok(users)
}
