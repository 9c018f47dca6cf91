//! `motemq status`, `queues`, `clients`, `health` and `reset-password`.

use std::io::{self, Write};
use std::time::Duration;

use bytesize::ByteSize;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::Outcome;
use super::api::{Api, Target};
use super::connection::{block_on, notice};
use super::serve::ConfigFlags;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Print the API's JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    common: Args,
    /// List only those whose names hold this
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
}

/// A column's heading, and a function from an item and the broker's current time to its cell.
type Column = (&'static str, fn(&Value, u64) -> String);

const QUEUES: &[Column] = &[
    ("KIND", |queue, _| text(&queue["kind"])),
    ("NAME", |queue, _| text(&queue["name"])),
    ("MEMBERS", |queue, _| text(&queue["members"])),
    ("WAITING", |queue, _| text(&queue["waiting"])),
    ("IN FLIGHT", |queue, _| text(&queue["in_flight"])),
    ("RETRYING", |queue, _| text(&queue["retrying"])),
    ("DEAD", |queue, _| text(&queue["dead"])),
    ("DROPPED", |queue, _| text(&queue["dropped"])),
    ("OLDEST", |queue, _| queue["oldest_age_ms"].as_u64().map_or("-".into(), short_duration)),
    ("SIZE", |queue, _| size(&queue["bytes"])),
    ("FILTERS", |queue, _| text(&queue["filters"])),
];

const CLIENTS: &[Column] = &[
    ("STATE", |client, _| text(&client["state"])),
    ("NAME", |client, _| text(&client["name"])),
    ("ACCOUNT", |client, _| text(&client["account"])),
    ("PROTOCOL", |client, _| text(&client["protocol"])),
    ("TRANSPORT", |client, _| text(&client["transport"])),
    ("ADDRESS", |client, _| text(&client["address"])),
    ("FOR", |client, now| {
        let since = if client["state"] == "online" { "connected_at_ms" } else { "left_at_ms" };
        client[since].as_u64().map_or("-".into(), |at| short_duration(now.saturating_sub(at)))
    }),
    (
        "WHY",
        |client, _| if client["state"] == "online" { "-".into() } else { text(&client["reason"]) },
    ),
];

pub fn status(args: Args) -> Outcome {
    block_on(async {
        let status = Api::connect(args.target, true).await?.get("status").await?;
        print(&if args.json { format!("{status}\n") } else { table(&summary(&status)) })?;
        match status["trouble"].as_str() {
            Some(error) => Err(format!("the broker cannot store: {error}").into()),
            None => Ok(()),
        }
    })
}

pub fn health(target: Target) -> Outcome {
    block_on(async { print(&Api::connect(target, false).await?.health().await?) })
}

pub fn queues(args: ListArgs) -> Outcome {
    list(args, "queues", QUEUES, "no queues; subscribing makes one, as motemq sub URL '#' does")
}

pub fn clients(args: ListArgs) -> Outcome {
    list(args, "clients", CLIENTS, "no client has connected since the broker started")
}

pub fn reset_password(config_flags: ConfigFlags) -> Outcome {
    let config = config_flags.config()?;
    if config.admin_password().is_some() {
        return Err(
            "admin.password is set; change that setting, or remove it and run this again".into()
        );
    }
    let password = motemq::data::reset_admin_password(config.data_dir())?;
    notice("the new admin password, which is shown only this once:");
    print(&format!("{password}\n"))
}

fn list(args: ListArgs, route: &str, columns: &[Column], if_none: &str) -> Outcome {
    block_on(async {
        let mut api = Api::connect(args.common.target, true).await?;
        let search = args.search.as_deref().unwrap_or("");
        let encoded =
            percent_encoding::utf8_percent_encode(search, percent_encoding::NON_ALPHANUMERIC);
        let items = api.list(&format!("{route}?search={encoded}")).await?;
        if args.common.json {
            return print(&format!("{}\n", Value::from(items)));
        }
        if items.is_empty() {
            notice(if search.is_empty() { if_none } else { "nothing matches" });
            return Ok(());
        }
        let now = api.get("status").await?["time_ms"].as_u64().unwrap_or(0);
        let mut rows = vec![Vec::from_iter(columns.iter().map(|column| column.0.into()))];
        rows.extend(items.iter().map(|item| columns.iter().map(|it| it.1(item, now)).collect()));
        print(&table(&rows))
    })
}

fn summary(status: &Value) -> Vec<Vec<String>> {
    let at = |pointer| status.pointer(pointer).unwrap_or(&Value::Null);
    let (now, uptime) = (at("/time_ms").as_u64(), at("/uptime_ms").as_u64());
    let saved =
        now.zip(at("/disk/snapshot_at_ms").as_u64()).map(|(now, at)| now.saturating_sub(at));
    let counts = |parts: &[(&'static str, &str)]| {
        let part = |&(pointer, what): &(_, &str)| format!("{} {what}", text(at(pointer)));
        Vec::from_iter(parts.iter().map(part)).join(", ")
    };
    let of = |used, limit| format!("{} of {}", size(at(used)), size(at(limit)));
    let mut rows = vec![
        (
            "broker",
            format!("MoteMQ {}, up {}", text(at("/version")), short_duration(uptime.unwrap_or(0))),
        ),
        ("now", counts(&[("/rates/published", "in a second"), ("/rates/delivered", "out")])),
        (
            "so far",
            counts(&[
                ("/totals/published", "published"),
                ("/totals/delivered", "delivered"),
                ("/totals/unmatched", "reached no queue"),
            ]),
        ),
        ("clients", counts(&[("/clients/online", "online"), ("/clients/asleep", "asleep")])),
        (
            "queues",
            counts(&[
                ("/queues/groups", "groups"),
                ("/queues/sessions", "sessions"),
                ("/queues/watches", "watches"),
            ]),
        ),
        (
            "messages",
            counts(&[
                ("/queues/waiting", "waiting"),
                ("/queues/in_flight", "in flight"),
                ("/queues/retrying", "retrying"),
                ("/queues/dead", "dead"),
                ("/scheduled/messages", "scheduled"),
            ]),
        ),
        ("topics", counts(&[("/topics/tracked", "seen"), ("/topics/retained", "retained")])),
        ("memory", of("/memory/used_bytes", "/memory/budget_bytes")),
        (
            "disk",
            format!(
                "{}, {} written a day, durability {}",
                of("/disk/used_bytes", "/disk/quota_bytes"),
                size(at("/disk/wear_bytes_per_day")),
                text(at("/durability"))
            ),
        ),
        ("snapshot", saved.map_or("none yet".into(), |age| format!("{} ago", short_duration(age)))),
    ];
    if status.get("history").is_some() {
        let (series, size) =
            (text(at("/history/series")), of("/history/used_bytes", "/history/quota_bytes"));
        let trouble =
            at("/history/trouble").as_str().map(|it| format!(", cannot be written: {it}"));
        rows.push(("history", format!("{series} series, {size}{}", trouble.unwrap_or_default())));
    }
    for (label, pointer) in [
        ("dropped", "/dropped"),
        ("refused", "/refused"),
        ("kept out", "/turned_away"),
        ("skipped", "/history/skipped"),
    ] {
        for it in at(pointer).as_array().into_iter().flatten() {
            let [count, cause, reason] = ["count", "cause", "reason"].map(|name| text(&it[name]));
            rows.push((label, format!("{count} as {cause}: {reason}")));
        }
    }
    rows.into_iter().map(|(label, value)| vec![label.into(), value]).collect()
}

/// Formats a value for a terminal. Control characters are escaped, since clients choose the names.
pub fn text(value: &Value) -> String {
    let escape = |c: char| match c {
        '"' | '\'' | '\\' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    match value {
        Value::String(text) if !text.is_empty() => text.chars().map(escape).collect(),
        Value::Array(items) if !items.is_empty() => {
            Vec::from_iter(items.iter().map(text)).join(" ")
        }
        Value::Number(number) => number.to_string(),
        _ => "-".into(),
    }
}

fn size(bytes: &Value) -> String {
    ByteSize(bytes.as_u64().unwrap_or(0)).to_string()
}

/// A time in its two largest units.
fn short_duration(millis: u64) -> String {
    let exact = humantime::format_duration(Duration::from_secs(millis / 1000)).to_string();
    Vec::from_iter(exact.split(' ').take(2)).join(" ")
}

fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..rows[0].len()).map(width));
    let line = |row: &Vec<String>| {
        let pad =
            |(cell, width): (&String, &usize)| cell.clone() + &" ".repeat(width - cell.width() + 2);
        format!("{}\n", String::from_iter(row.iter().zip(&widths).map(pad)).trim_end())
    };
    rows.iter().map(line).collect()
}

fn print(text: &str) -> Outcome {
    match io::stdout().write_all(text.as_bytes()) {
        // The reader has quit, as `head` does.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}
