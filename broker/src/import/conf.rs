//! `mosquitto.conf` and the files that it includes, sorted into sections.

use std::cell::Cell;
use std::fmt;
use std::path::{Path, PathBuf};

use super::invalid;
use super::source::{self, Position, Source};
use crate::error::Error;

/// The options that belong to the listener above them.
const LISTENER_OPTIONS: &str = "accept_protocol_versions bind_interface cafile capath certfile \
    ciphers ciphers_tls1.3 crlfile dhparamfile disable_client_cert_date_checks \
    enable_proxy_protocol http_dir keyfile listener_allow_anonymous max_connections max_qos \
    max_topic_alias max_topic_alias_broker maximum_qos mount_point protocol \
    proxy_protocol_v2_require_tls psk_hint require_certificate socket_domain tls_engine \
    tls_engine_kpass_sha1 tls_keyform tls_version use_identity_as_username \
    use_subject_as_username use_username_as_clientid websockets_origin";
/// These do too, with `per_listener_settings`.
const SECURITY_OPTIONS: &str = "acl_file allow_anonymous password_file psk_file";
/// The options that belong to the bridge above them, besides those that start with `bridge_`.
const BRIDGE_OPTIONS: &str = "address addresses cleansession clientid idle_timeout \
    keepalive_interval local_cleansession local_clientid local_password local_username \
    notification_topic notifications notifications_local_only password remote_clientid \
    remote_password remote_username restart_timeout round_robin start_type threshold topic \
    try_private username";

#[derive(Default)]
pub struct Conf {
    pub global: Section,
    /// The first is Mosquitto's default listener, which `port` and `bind_address` set up.
    pub listeners: Vec<Section>,
    pub bridges: Vec<Section>,
    is_per_listener: bool,
}

#[derive(Default)]
pub struct Section(Vec<Line>);

pub struct Line {
    position: Position,
    pub option: String,
    pub value: String,
    /// Whether the import has dealt with it. Every other line is reported.
    is_taken: Cell<bool>,
}

impl Conf {
    pub fn read(path: &Path, source: &Source) -> Result<Self, Error> {
        let mut conf = Self { listeners: vec![Section::default()], ..Self::default() };
        let mut listener = 0;
        for line in read_file(path)? {
            if line.option != "include_dir" {
                conf.add(line, &mut listener)?;
                continue;
            }
            // Mosquitto follows `include_dir` only in the main file.
            for file in included(&line.path(source)?)? {
                // In Mosquitto, a listener's options reach it only from its own file.
                let mut listener = 0;
                read_file(&file)?.into_iter().try_for_each(|line| conf.add(line, &mut listener))?;
            }
        }
        Ok(conf)
    }

    /// The section that says who may use `listener`.
    pub fn security<'a>(&'a self, listener: &'a Section) -> &'a Section {
        if self.is_per_listener { listener } else { &self.global }
    }

    pub fn lines_not_taken(&self) -> impl Iterator<Item = &Line> {
        let sections = [&self.global].into_iter().chain(&self.listeners).chain(&self.bridges);
        sections.flat_map(|section| &section.0).filter(|line| !line.is_taken.get())
    }

    /// `listener` is the index of the last listener in the line's file, or of the default one.
    fn add(&mut self, line: Line, listener: &mut usize) -> Result<(), Error> {
        let section = match &*line.option {
            "per_listener_settings" => {
                self.is_per_listener = line.flag()?;
                // Mosquitto refuses this too. The earlier lines would be lost without a word.
                if self.is_per_listener && self.global.0.iter().any(|it| it.is(SECURITY_OPTIONS)) {
                    return Err(line.bad("it must come before the other security settings"));
                }
                return Ok(());
            }
            "port" | "bind_address" => self.listeners.first_mut(),
            "listener" => {
                *listener = self.listeners.len();
                Some(self.listeners.push_mut(Section::default()))
            }
            "connection" => Some(self.bridges.push_mut(Section::default())),
            _ if line.is(LISTENER_OPTIONS) => self.listeners.get_mut(*listener),
            _ if line.is(SECURITY_OPTIONS) && self.is_per_listener => {
                self.listeners.get_mut(*listener)
            }
            option if line.is(BRIDGE_OPTIONS) || option.starts_with("bridge_") => {
                self.bridges.last_mut()
            }
            _ => Some(&mut self.global),
        };
        section.ok_or_else(|| line.bad("it needs a connection line above it"))?.0.push(line);
        Ok(())
    }
}

impl Section {
    /// Marks the lines with one of `options` as dealt with, and returns them. Spaces separate the
    /// options.
    pub fn take_all(&self, options: &str) -> Vec<&Line> {
        let lines = self.0.iter().filter(|line| line.is(options));
        lines.inspect(|line| line.is_taken.set(true)).collect()
    }

    /// As [`take_all`](Self::take_all), but returns only the last line, which overrides the others.
    pub fn take(&self, options: &str) -> Option<&Line> {
        self.take_all(options).pop()
    }

    /// Finds a line, and leaves it to be reported.
    pub fn peek(&self, options: &str) -> Option<&Line> {
        self.0.iter().rfind(|line| line.is(options))
    }

    /// Marks every line as dealt with, since the section as a whole has been reported.
    pub fn discard(&self) {
        self.0.iter().for_each(|line| line.is_taken.set(true));
    }

    pub fn flag(&self, options: &str) -> Result<Option<bool>, Error> {
        self.take(options).map(Line::flag).transpose()
    }

    pub fn number(&self, options: &str) -> Result<Option<u64>, Error> {
        self.take(options).map(Line::number).transpose()
    }

    pub fn path(&self, options: &str, source: &Source) -> Result<Option<PathBuf>, Error> {
        self.take(options).map(|line| line.path(source)).transpose()
    }
}

impl Line {
    pub fn is(&self, options: &str) -> bool {
        options.split_ascii_whitespace().any(|option| option == self.option)
    }

    /// The value's first word. Mosquitto ignores what follows a flag or a number.
    pub fn word(&self) -> &str {
        self.value.split_ascii_whitespace().next().unwrap_or_default()
    }

    pub fn flag(&self) -> Result<bool, Error> {
        match self.word() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(self.bad("write true or false")),
        }
    }

    /// A negative number becomes 0. To Mosquitto, both mean that there is no limit.
    pub fn number(&self) -> Result<u64, Error> {
        let number = self.word().parse::<i64>().map_err(|_| self.bad("write a whole number"))?;
        Ok(number.max(0) as u64)
    }

    pub fn path(&self, source: &Source) -> Result<PathBuf, Error> {
        match self.value.is_empty() {
            true => Err(self.bad("it needs a path")),
            false => source.find(&self.value, self),
        }
    }

    /// The error for a line that Mosquitto would not start with either.
    pub fn bad(&self, hint: &str) -> Error {
        invalid(format_args!("{self}: {hint}"))
    }
}

/// Its position and its option. The value is left out, since it may be a password.
impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.position, &self.option[..self.option.floor_char_boundary(40)])
    }
}

fn read_file(path: &Path) -> Result<Vec<Line>, Error> {
    let line = |(position, text): (Position, String)| {
        let (option, value) = text.split_once([' ', '\t']).unwrap_or((&text, ""));
        let line = Line {
            position,
            option: option.into(),
            value: value.trim_ascii().into(),
            is_taken: false.into(),
        };
        // Such a line may be a mistyped `acl_file`, which must not be passed over.
        match option.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte)) {
            true => Ok(line),
            false => Err(invalid(format_args!(
                "{}: write an option's name, a plain space, and its value",
                line.position
            ))),
        }
    };
    source::read_lines(path)?.into_iter().map(line).collect()
}

/// The `.conf` files in a folder, in Mosquitto's order: by letter, and capitals first.
fn included(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let list = || -> std::io::Result<_> {
        std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
    };
    let mut files: Vec<PathBuf> = list().map_err(|error| source::unreadable(folder, &error))?;
    files.retain(|file| file.extension().is_some_and(|it| it == "conf") && !file.is_dir());
    let letters = |path: &PathBuf| {
        let bytes = path.as_os_str().as_encoded_bytes().iter();
        Vec::from_iter(bytes.map(|&byte| (byte.to_ascii_uppercase(), byte)))
    };
    let sorted =
        std::collections::BTreeMap::from_iter(files.into_iter().map(|it| (letters(&it), it)));
    Ok(sorted.into_values().collect())
}
