//! `motemq readings`.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::Outcome;
use super::admin::text;
use super::api::{Api, Target};
use super::connection::{block_on, notice};
use super::serve::ConfigFlags;

#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
pub struct Args {
    /// The broker's HTTP port, like http://pi.local:8602; add ?ak=KEY for an account, whose secret
    /// is in MOTEMQ_SECRET [default: where the settings put it]
    #[arg(value_name = "URL")]
    url: Option<String>,
    /// A topic, or a filter like 'sensors/#'
    #[arg(value_name = "FILTER")]
    filter: String,
    /// Only this field, like temperature or power.phases.0
    #[arg(long, value_name = "PATH")]
    field: Option<String>,
    /// Like -7d, 2030-01-31T08:00:00Z or Unix milliseconds [default: 24 hours before --to]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// The same [default: no end]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
    /// Print the minimum, mean and maximum for each stretch of this length, like 1h
    #[arg(long, value_name = "TIME")]
    step: Option<String>,
    /// Print CSV, for a spreadsheet
    #[arg(long)]
    csv: bool,
    #[command(flatten)]
    config_flags: ConfigFlags,
    #[command(flatten)]
    tls: super::tls::Flags,
}

pub fn run(args: Args) -> Outcome {
    let Args { url, filter, field, from, to, step, csv, config_flags, tls } = args;
    let format = csv.then(|| "csv".to_owned());
    let query = [
        ("topic", Some(filter)),
        ("field", field),
        ("from", from),
        ("to", to),
        ("step", step),
        ("format", format),
    ];
    let query = query.iter().filter_map(|(name, value)| {
        Some(format!("{name}={}", utf8_percent_encode(value.as_ref()?, NON_ALPHANUMERIC)))
    });
    let route = format!("readings?{}", Vec::from_iter(query).join("&"));
    block_on(async {
        let mut api = Api::connect_as_reader(Target::new(url, config_flags, tls)).await?;
        let mut response = api.stream(&route).await?;
        let (mut out, mut line, mut rows) = (io::BufWriter::new(io::stdout()), Vec::new(), 0);
        let mut print = |part: &[u8]| {
            if csv {
                rows = 1;
                return out.write_all(part).and_then(|()| out.flush());
            }
            // The broker writes one row on each line.
            for piece in part.split_inclusive(|&byte| byte == b'\n') {
                line.extend_from_slice(piece);
                if line.ends_with(b"\n") {
                    rows += u64::from(print_row(&line, &mut out)?);
                    line.clear();
                }
            }
            out.flush()
        };
        while let Some(part) = response.next_part().await? {
            match print(&part) {
                // The reader has quit, as `head` does.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                printed => printed?,
            }
        }
        if rows == 0 {
            notice("no readings; try an earlier --from, or the filter '#'");
        }
        Ok(())
    })
}

/// Returns whether the line is a row.
fn print_row(line: &[u8], out: &mut impl Write) -> io::Result<bool> {
    let line = String::from_utf8_lossy(line);
    let line = line.trim_end().trim_end_matches(',');
    let Ok(row @ Value::Object(_)) = serde_json::from_str(line) else { return Ok(false) };
    let time = UNIX_EPOCH + Duration::from_millis(row["time"].as_u64().unwrap_or(0).min(1 << 46));
    write!(
        out,
        "{}  {}  {}",
        humantime::format_rfc3339_millis(time),
        text(&row["topic"]),
        text(&row["field"])
    )?;
    // The values end the line, and are taken from it so that they keep their digits.
    let count = if row.get("value").is_some() { 1 } else { 3 };
    let members = Vec::from_iter(line.trim_end_matches('}').rsplit(',').take(count));
    for (name, value) in members.iter().rev().filter_map(|member| member.split_once(':')) {
        let name = if count == 1 { String::new() } else { format!("{} ", name.trim_matches('"')) };
        write!(out, "  {name}{}", value.escape_debug())?;
    }
    writeln!(out).map(|()| true)
}
