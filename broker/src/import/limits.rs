//! Durability, limits, and the room that the imported data needs.

use super::conf::{Conf, Line, Section};
use super::database::Totals;
use super::{Report, SettingsText};
use crate::engine::Limits;
use crate::error::Error;
use crate::scheduler::Policy;

const MIB: u64 = 1 << 20;
/// The most that `message.max_size` may be.
pub const MAX_MESSAGE: u64 = 128 * MIB;
const DAY: u64 = 24 * 3600;

pub fn carry(
    conf: &Conf,
    totals: &Totals,
    settings: &mut SettingsText,
    report: &mut Report,
) -> Result<(), Error> {
    durability(&conf.global, settings, report)?;
    let mut carried = sizes(&conf.global, totals, report)?;
    carried.extend(sessions(&conf.global, report)?);
    for (key, value) in carried {
        report.carry(format_args!("{key}: {value}"));
        settings.set(key, value);
    }
    Ok(())
}

/// Chooses the mode that writes least, among those that lose no more than Mosquitto would.
fn durability(
    global: &Section,
    settings: &mut SettingsText,
    report: &mut Report,
) -> Result<(), Error> {
    let persists = global.flag("persistence retained_persistence")?.unwrap_or(false);
    let interval = global.number("autosave_interval")?.unwrap_or(1800);
    let counts_changes = global.flag("autosave_on_changes")?.unwrap_or(false);
    let (mode, why) = if !persists {
        // With no save, each crash would bring back the messages of the last clean stop.
        settings.set("disk.save", vec!["1h 1".to_owned()]);
        ("snapshot", "Mosquitto saved nothing, so the broker saves only once an hour".into())
    } else if interval == 0 {
        settings.set("disk.save", Vec::<String>::new());
        ("snapshot", "Mosquitto saved only when it stopped, and so does the broker".into())
    } else if counts_changes {
        ("sync", "Mosquitto saved after a number of changes, which no interval can match".into())
    } else {
        // Half, because some changes wait up to 30 s in memory before they are written.
        let millis = (interval.saturating_mul(500)).min(3_600_000);
        let time =
            if millis % 1000 == 0 { format!("{}s", millis / 1000) } else { format!("{millis}ms") };
        settings.set("disk.sync_interval", &*time);
        (
            "interval",
            format!("Mosquitto saved every {interval}s, and the broker syncs within {time}"),
        )
    };
    settings.set("durability", mode);
    report.carry(format_args!("durability: {mode}. {why}."));
    if mode != "sync" {
        report.note(
            "To keep every confirmed message through a power cut, set durability = \"sync\". That \
             wears an SD card more.",
        );
    }
    Ok(())
}

/// Each limit is Mosquitto's, or else the default. It is raised if the imported data would take
/// more than half of it.
fn sizes(
    global: &Section,
    totals: &Totals,
    report: &mut Report,
) -> Result<Vec<(&'static str, String)>, Error> {
    let defaults = Limits::default();
    let limit = |option| global.number(option).map(|number| number.filter(|&bytes| bytes > 0));
    let room = |bytes: u64| bytes.saturating_mul(2).next_multiple_of(MIB);

    let asked = limit("message_size_limit")?.into_iter().chain(limit("max_packet_size")?).min();
    let memory_limit = limit("memory_limit")?;
    let budget = memory_limit.unwrap_or(defaults.memory_budget as u64).max(MIB);
    let max_message = asked.unwrap_or((defaults.max_message as u64).min(budget / 4));
    let max_message = max_message.max(totals.largest_message).min(MAX_MESSAGE);
    if let Some(line) = global.peek("message_size_limit max_packet_size")
        && asked.is_none_or(|asked| asked > MAX_MESSAGE)
    {
        report.leave_out(line, "there is always a limit, of at most 128 MiB; see message.max_size");
    }
    // Retained values may take three quarters of the budget, so this leaves them room to grow.
    let budget = budget.max(4 * max_message).max(room(totals.memory / 4 * 3));
    if let Some(line) =
        global.peek("memory_limit").filter(|_| memory_limit.is_some_and(|it| it < budget))
    {
        report.leave_out(line, "the data or the largest message needs more; see memory.budget");
    }
    let queue_quota = limit("max_queued_bytes")?.unwrap_or(defaults.queue_quota);
    // Mosquitto's limit leaves out what is in flight, so it never stops one large message.
    let least = totals.largest_backlog.saturating_mul(2).max(max_message + max_message / 4);
    if let Some(line) = global.peek("max_queued_bytes").filter(|_| queue_quota < least) {
        report.leave_out(line, "the data or the largest message needs more; see queue.quota");
    }
    let queue_quota = queue_quota.max(least);
    let default_disk = Policy::default().disk_quota;
    let sizes = [
        ("message.max_size", max_message, defaults.max_message as u64),
        (
            "message.max_topic",
            totals.longest_topic.max(defaults.max_topic as u64),
            defaults.max_topic as u64,
        ),
        ("memory.budget", budget, defaults.memory_budget as u64),
        ("queue.quota", queue_quota, defaults.queue_quota),
        ("disk.quota", default_disk.max(room(totals.stored)), default_disk),
    ];
    let changed = sizes.into_iter().filter(|(_, bytes, default)| bytes != default);
    let show = |bytes: u64| match bytes % MIB {
        0 => format!("{}MiB", bytes / MIB),
        _ => bytes.to_string(),
    };
    Ok(changed.map(|(key, bytes, _)| (key, show(bytes))).collect())
}

/// The settings that clients can notice. Mosquitto's defaults are carried too.
fn sessions(global: &Section, report: &mut Report) -> Result<Vec<(&'static str, String)>, Error> {
    let expiry = match global.take("persistent_client_expiration").map(lifetime).transpose()? {
        Some(seconds) if seconds % DAY == 0 => format!("{}d", seconds / DAY),
        Some(seconds) => format!("{seconds}s"),
        None => "100years".into(),
    };
    let keeps_qos0 = global.flag("queue_qos0_messages")?.unwrap_or(false);
    let in_flight = match global.number("max_inflight_messages")?.unwrap_or(20) {
        0 => 16_384,
        count => count.min(16_384),
    };
    let mut carried = vec![
        ("session.expiry", expiry),
        ("session.offline_qos0", if keeps_qos0 { "keep" } else { "skip" }.into()),
        ("mqtt.max_inflight", in_flight.to_string()),
    ];
    if global.peek("max_queued_messages max_queued_bytes").is_none() {
        report.note(
            "Mosquitto kept 1,000 messages for an offline session, and the broker keeps up to \
             queue.quota. Lower that or session.expiry, so that abandoned sessions stay small.",
        );
    }
    if let Some(seconds) = global.number("max_keepalive")?.filter(|it| (1..=65_535).contains(it)) {
        carried.push(("mqtt.max_keep_alive", format!("{seconds}s")));
    }
    if let Some(line) = global.take("sys_interval") {
        match line.number()?.min(65_535) {
            0 => report.leave_out(line, "$SYS cannot be turned off; add $SYS/# to deny_subscribe"),
            seconds => carried.push(("mqtt.sys_interval", format!("{seconds}s"))),
        }
    }
    Ok(carried)
}

/// Reads a time such as `14d`, in seconds. To Mosquitto, `m` is a month.
fn lifetime(line: &Line) -> Result<u64, Error> {
    let units =
        [('s', 1), ('h', 3600), ('d', DAY), ('w', 7 * DAY), ('m', 30 * DAY), ('y', 365 * DAY)];
    let read = |&(unit, seconds): &(char, u64)| {
        Some(u64::from(line.word().strip_suffix(unit)?.parse::<u16>().ok()?) * seconds)
    };
    units.iter().find_map(read).ok_or_else(|| line.bad("write a number and h, d, w, m or y"))
}
