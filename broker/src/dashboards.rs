//! The console's saved dashboards: their form, their limits, and their file in the data folder.

use std::path::Path;
use std::{fs, io};

use motemq_wire::topic::check_topic;
use serde::{Deserialize, Serialize};

use crate::admin_password::replace;
use crate::engine::{Quoted, Rights};

const FILE: &str = "dashboards.json";
const FORMAT: u64 = 1;
/// The file is read whole for each request.
const MAX_FILE: usize = 512 * 1024;
/// A browser makes a request for each series.
const MAX_TILES: usize = 60;
const MAX_SERIES: usize = 6;
const COLORS: u8 = 6;

#[derive(Default, Serialize, Deserialize)]
pub struct Dashboards {
    format: u64,
    pub dashboards: Vec<Dashboard>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dashboard {
    pub id: String,
    /// Rises with each change, so that one editor does not overwrite another's work unawares.
    pub version: u64,
    name: String,
    tiles: Vec<Tile>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Tile {
    kind: Kind,
    #[serde(default)]
    title: String,
    #[serde(default)]
    unit: String,
    /// What it shows. For a switch or a button, that is the state which the device reports.
    #[serde(default)]
    series: Vec<Series>,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<Command>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Chart,
    Number,
    Lamp,
    Switch,
    Button,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Series {
    topic: String,
    field: String,
    color: u8,
}

/// A button publishes `on`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Command {
    topic: String,
    on: String,
    off: String,
    retain: bool,
}

impl Dashboards {
    /// Reads the file. One that is damaged is set aside, so that new dashboards can be made.
    pub fn load(folder: &Path) -> io::Result<Self> {
        let path = folder.join(FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read?,
        };
        let json = serde_json::from_slice::<serde_json::Value>(&bytes);
        if json.as_ref().is_ok_and(|json| json["format"].as_u64() > Some(FORMAT)) {
            return Err(io::Error::other("a newer MoteMQ wrote it; upgrade this one"));
        }
        json.and_then(Self::deserialize).or_else(|error| {
            let aside = path.with_extension("json.damaged");
            fs::rename(&path, &aside)?;
            tracing::error!(
                "the dashboards are damaged ({error}), and were set aside as {}; restore {FILE} \
                 from a backup, or make them again",
                aside.display()
            );
            Ok(Self::default())
        })
    }

    pub fn save(&mut self, folder: &Path) -> io::Result<()> {
        self.format = FORMAT;
        let text = serde_json::to_value(&*self)?.to_string();
        if text.len() > MAX_FILE {
            let why = format!("they would take over {MAX_FILE} bytes; delete some");
            return Err(io::Error::other(why));
        }
        replace(folder, FILE, &text)
    }
}

impl Dashboard {
    /// The error names the cause and the cure.
    pub fn check(&self) -> Result<(), String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
        if !(1..=64).contains(&self.id.len()) || !self.id.bytes().all(is_plain) {
            return Err("its id must be 1 to 64 letters, digits and hyphens".into());
        } else if self.name.trim().is_empty() {
            return Err("give it a name".into());
        } else if self.tiles.len() > MAX_TILES {
            return Err(format!("it may have {MAX_TILES} tiles; put the rest on another"));
        }
        let mut tiles = self.tiles.iter().zip(1..);
        tiles.try_for_each(|(tile, nth)| tile.check().map_err(|why| format!("tile {nth}: {why}")))
    }

    /// Leaves out what an account may not read or switch. Returns whether anything is left.
    pub fn restrict(&mut self, rights: &Rights) -> bool {
        self.tiles.retain_mut(|tile| {
            tile.series.retain(|series| rights.may_read(&series.topic));
            // The lamp keeps the command's words, which say what counts as on.
            if let Some(command) = tile.command.as_mut().filter(|it| !rights.may_publish(&it.topic))
            {
                (tile.kind, command.topic) = (Kind::Lamp, String::new());
            }
            tile.kind.has_command() || !tile.series.is_empty()
        });
        !self.tiles.is_empty()
    }
}

impl Tile {
    fn check(&self) -> Result<(), String> {
        let most = if self.kind == Kind::Chart { MAX_SERIES } else { 1 };
        if self.series.len() > most {
            return Err(format!("it may show {most} series; put the rest on another"));
        } else if self.series.is_empty() && !self.kind.has_command() {
            return Err("choose what it shows".into());
        } else if self.command.is_some() != self.kind.has_command() {
            return Err("a switch or a button needs a command, and no other tile takes one".into());
        } else if self.series.iter().any(|series| series.color >= COLORS) {
            return Err(format!("a color is a number below {COLORS}"));
        }
        let topics =
            self.series.iter().map(|it| &it.topic).chain(self.command.iter().map(|it| &it.topic));
        topics.into_iter().try_for_each(|topic| {
            check_topic(topic).map_err(|error| format!("bad topic {}: {error}", Quoted(topic)))
        })
    }
}

impl Kind {
    fn has_command(self) -> bool {
        matches!(self, Self::Switch | Self::Button)
    }
}
